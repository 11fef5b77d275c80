# frozen_string_literal: true

require 'vagrant'

require_relative 'vagrant-saltward/action/destroy'
require_relative 'vagrant-saltward/action/hold_turn'
require_relative 'vagrant-saltward/action/verify'
require_relative 'vagrant-saltward/config'
require_relative 'vagrant-saltward/provisioner'

module VagrantPlugins
  module Saltward
    # Registers `config.vm.provision :saltward`.
    class Plugin < Vagrant.plugin('2')
      name 'vagrant-saltward'
      description 'Gives each machine a Salt key that its master accepts, and retires it with the machine.'

      config(:saltward, :provisioner) { Config }
      provisioner(:saltward) { Provisioner }

      %i[machine_action_up machine_action_reload machine_action_provision].each do |action|
        action_hook(:saltward, action) do |hook|
          # Also around the whole action, since `up` of a running machine may not reach the provisioners.
          hook.prepend(Action::Verify)
          hook.prepend(Action::HoldTurn)
          hook.before(Vagrant::Action::Builtin::Provision, Action::Verify)
        end
      end
      action_hook(:saltward, :machine_action_destroy) { |hook| hook.prepend(Action::Destroy) }
    end
  end
end

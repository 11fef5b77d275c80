# frozen_string_literal: true

require_relative 'minion'

module VagrantPlugins
  module Saltward
    # Enrols the machine. On the master it first sets up the server.
    class Provisioner < Vagrant.plugin('2', :provisioner)
      def provision
        minion = Minion.new(machine, config)
        minion.master.install_server(package, address) if minion.master?
        minion.enrol
      end

      private

      def package
        config.server_package && Pathname(config.server_package).expand_path(machine.env.root_path)
      end

      def address
        config.advertise || machine.config.vm.networks.filter_map { |_, options| options[:ip] }.first
      end
    end
  end
end

# frozen_string_literal: true

require 'monitor'

module VagrantPlugins
  module Saltward
    # Providers such as libvirt bring machines up in parallel. Whoever works on a machine holds its turn,
    # so a minion waits for a master that is being built, and one SSH session never has two users.
    module Turns
      @lock = Mutex.new
      @monitors = Hash.new { |monitors, name| monitors[name] = Monitor.new }

      class << self
        def take(machine, &block)
          monitor(machine).synchronize(&block)
        end

        def take_if_free(machine)
          return unless monitor(machine).try_enter

          begin
            yield
          ensure
            monitor(machine).exit
          end
        end

        private

        def monitor(machine)
          @lock.synchronize { @monitors[machine.name] }
        end
      end
    end
  end
end

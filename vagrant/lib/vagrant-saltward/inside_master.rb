# frozen_string_literal: true

require_relative 'guest'
require_relative 'server_package'
require_relative 'turns'

module VagrantPlugins
  module Saltward
    # A master that is a machine of the same Vagrantfile, reached over Vagrant's own SSH.
    class InsideMaster
      STARTUP_SECONDS = 120

      def initialize(machine)
        @machine = machine
        @guest = Guest.new(machine)
      end

      # Differs for a master that was rebuilt.
      def identity
        Turns.take(@machine) { @machine.id }
      end

      def install_server(packages, address)
        advertise(address) if address
        return if @guest.command?('saltward')
        raise Error, "#{@machine.name} has no saltward: install it, or set server_package" unless packages

        package = ServerPackage.choose(packages, @guest)
        installer = package.extname == '.rpm' ? 'rpm -i' : 'dpkg -i'
        @guest.with_file(package.binread, 'package') { |path| @guest.run("#{installer} #{path} >/dev/null") }
      end

      def script_for(id)
        when_up do
          await_server
          @guest.read_secret("saltward token create --format shell --id=#{id.shellescape}")
        end
      end

      def retire(id, fingerprint)
        retire = "saltward retire --fingerprint #{fingerprint} -- #{id.shellescape}"
        # With config.ssh.pty, it would ask first.
        when_up { @guest.run("#{retire} </dev/null >/dev/null") }
        true
      end

      private

      def when_up
        Turns.take(@machine) do
          raise Error, "the master is not running: vagrant up #{@machine.name}" unless @guest.up?

          yield
        end
      end

      # Other machines seldom know the master's host name, which the server would give them.
      def advertise(address)
        drop_in = '/etc/systemd/system/saltward.service.d/vagrant.conf'
        @guest.with_file(<<~UNIT) do |path|
          [Service]
          ExecStart=
          ExecStart=/usr/bin/saltward serve --advertise #{address}
        UNIT
          @guest.run("cmp -s #{path} #{drop_in} || { install -D -m 644 #{path} #{drop_in} && " \
                     'systemctl daemon-reload && { systemctl try-restart saltward 2>/dev/null || true; }; }')
        end
      end

      def await_server
        @guest.run("timeout #{STARTUP_SECONDS} sh -c 'until saltward token list; do sleep 1; done' " \
                   '>/dev/null 2>&1 || { journalctl --unit saltward --lines 6 --output cat; false; }')
      end
    end
  end
end

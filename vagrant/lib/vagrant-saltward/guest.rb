# frozen_string_literal: true

require 'securerandom'
require 'shellwords'
require 'tmpdir'

require_relative 'error'

module VagrantPlugins
  module Saltward
    # Runs commands on a machine, as root. Secrets travel as files, since Vagrant logs commands and output.
    class Guest
      def initialize(machine)
        @machine = machine
      end

      def up?
        @machine.id && @machine.communicate.ready?
      end

      def command?(name)
        @machine.communicate.test("command -v #{name.shellescape}", sudo: true)
      end

      # Shows the output, and fails with the end of it.
      def run(command)
        output = +''
        status = @machine.communicate.sudo(command, error_check: false) do |_, data|
          output << data
          @machine.ui.detail(data.chomp) unless data.strip.empty?
        end
        raise Error, "on #{@machine.name}: #{output.lines.last(6).join.strip}" unless status.zero?
      end

      # The standard output, however the command ends.
      def read(command)
        output = +''
        @machine.communicate.sudo(command, error_check: false) do |stream, data|
          output << data if stream == :stdout
        end
        output.strip
      end

      def read_secret(command)
        private_files do |local, remote|
          run("#{command} >#{remote}")
          @machine.communicate.download(remote, local)
          File.binread(local)
        end
      end

      # Yields the path of a copy of `content` on the machine.
      def with_file(content, name = 'file')
        private_files(name) do |local, remote|
          File.binwrite(local, content)
          @machine.communicate.upload(local, remote)
          yield remote
        end
      end

      private

      def private_files(name = 'file')
        folder = "/tmp/saltward-#{SecureRandom.hex(8)}"
        @machine.communicate.execute("mkdir -m 700 #{folder} && touch #{folder}/#{name}")
        Dir.mktmpdir('saltward') { |local| yield File.join(local, name), "#{folder}/#{name}" }
      ensure
        @machine.communicate.sudo("rm -rf #{folder}", error_check: false)
      end
    end
  end
end

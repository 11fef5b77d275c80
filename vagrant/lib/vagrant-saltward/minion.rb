# frozen_string_literal: true

require 'json'

require_relative 'config'
require_relative 'guest'
require_relative 'inside_master'
require_relative 'outside_master'

module VagrantPlugins
  module Saltward
    # A machine with a :saltward provisioner.
    class Minion
      FINGERPRINT = /\A\h\h(:\h\h)+\z/.freeze

      def self.of(machine)
        Config.of(machine)&.then { |config| new(machine, config) }
      end

      def initialize(machine, config)
        @machine = machine
        @config = config
        @guest = Guest.new(machine)
      end

      def id
        (@config.minion_id || @machine.config.vm.hostname || @machine.name).to_s
      end

      def master
        @master ||= if @config.master
                      InsideMaster.new(machine_named(@config.master))
                    else
                      OutsideMaster.new(@config.credential_path(@machine))
                    end
      end

      def master?
        @config.master == @machine.name
      end

      def enrol
        @machine.ui.info("Enrolling #{id} with saltward...")
        remember(record.merge('unverified' => true))
        @guest.with_file(master.script_for(id)) { |path| @guest.run("sh #{path}") }
        remember('master' => master.identity, 'fingerprint' => ask_fingerprint, 'unverified' => true)
      end

      def verify
        return unless record['unverified']

        @machine.ui.info("Checking that #{id} signs in to its master...")
        @guest.run('/usr/lib/saltward/join --need-salt')
        remember(record.merge('unverified' => false))
      end

      # Whether it enrolled with an earlier build of a master in this Vagrantfile.
      def orphaned?
        @config.master && record.key?('master') && ![nil, record['master']].include?(master.identity)
      end

      # The existing machines that have this one as their master.
      def dependants
        return [] unless master?

        others = @machine.env.active_machines.reject { |name, _| name == @machine.name }
        others.map { |name, provider| @machine.env.machine(name, provider) }
              .select { |other| Config.of(other)&.master == @machine.name }
      end

      # Asks the machine first, since its key may have been rotated.
      def fingerprint
        (ask_fingerprint if record.any? && @guest.up?) || recorded_fingerprint
      rescue StandardError
        recorded_fingerprint
      end

      private

      def machine_named(name)
        return @machine if name == @machine.name

        provider = @machine.env.active_machines.to_h.fetch(name, @machine.provider_name)
        @machine.env.machine(name, provider)
      end

      def ask_fingerprint
        parse(@guest.read('timeout 15 saltward-agent status --json'))['fingerprint'].to_s[FINGERPRINT]
      end

      def recorded_fingerprint
        record['fingerprint'].to_s[FINGERPRINT]
      end

      # Guests can read and write it, so it holds no secret and no id.
      def record_file
        @machine.data_dir.join('saltward.json')
      end

      def record
        record_file.file? ? parse(record_file.read) : {}
      end

      def remember(fields)
        record_file.write(JSON.generate(fields))
      end

      def parse(text)
        Hash.try_convert(JSON.parse(text)) || {}
      rescue JSON::ParserError
        {}
      end
    end
  end
end

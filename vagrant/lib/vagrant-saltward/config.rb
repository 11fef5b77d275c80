# frozen_string_literal: true

module VagrantPlugins
  module Saltward
    # The provisioner's options. docs/vagrant.md explains each.
    class Config < Vagrant.plugin('2', :config)
      OPTIONS = %i[minion_id master credential_file server_package advertise].freeze

      attr_accessor(*OPTIONS)

      # A machine's :saltward settings, if it has any.
      def self.of(machine)
        machine.config.vm.provisioners.find { |provisioner| provisioner.type == :saltward }&.config
      end

      def initialize
        super
        OPTIONS.each { |option| instance_variable_set("@#{option}", UNSET_VALUE) }
      end

      def finalize!
        OPTIONS.each { |option| instance_variable_set("@#{option}", nil) if send(option) == UNSET_VALUE }
        @master = @master&.to_sym
      end

      def validate(machine)
        { 'saltward' => _detected_errors + [master_fault(machine), credential_fault(machine)].compact }
      end

      def credential_path(machine)
        Pathname(credential_file).expand_path(machine.env.root_path)
      end

      private

      def master_fault(machine)
        return 'Set either master or credential_file.' if master.nil? == credential_file.nil?

        "The master, #{master}, is no machine of this Vagrantfile." if unknown_master?(machine)
      end

      def unknown_master?(machine)
        master && !machine.env.machine_names.include?(master)
      end

      # A missing file is reported when it is needed, so that it cannot block a destroy.
      def credential_fault(machine)
        return unless credential_file && (path = credential_path(machine)).exist?

        project = machine.env.root_path.realpath
        return unless path.realpath.ascend.include?(project)

        "Move #{path} out of the project's folder, which every guest can read as /vagrant."
      end
    end
  end
end

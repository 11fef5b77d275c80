# frozen_string_literal: true

require_relative 'client'
require_relative 'credential'
require_relative 'script'

module VagrantPlugins
  module Saltward
    # A master that Vagrant does not manage, reached with a provisioner credential.
    class OutsideMaster
      def initialize(credential_path)
        @credential = Credential.read(credential_path)
        @client = Client.new(@credential)
      end

      # Differs for a master that was rebuilt.
      def identity
        @credential.pins.first
      end

      def script_for(id)
        Script.for_grant(@client.post('/v1/grant', id: id).fetch('token'), @credential)
      end

      def retire(id, fingerprint)
        @client.post('/v1/retire', id: id, fingerprint: fingerprint).fetch('retired')
      end
    end
  end
end

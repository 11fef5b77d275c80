# frozen_string_literal: true

require 'digest'
require 'json'

require_relative 'error'

module VagrantPlugins
  module Saltward
    # A provisioner credential, `sw1.BODY.CHECK`: the servers, the pins of their key, and a secret.
    class Credential
      attr_reader :servers, :pins, :secret

      def self.read(path)
        new(File.read(path).lines.grep_v(/^\s*#/).join.gsub(/[\s"']/, ''), path)
      rescue SystemCallError => e
        raise Error, "cannot read the provisioner credential: #{e.message}"
      end

      def initialize(text, path)
        body, check = text.match(/\Asw1\.([\w-]+)\.(\h{8})\z/)&.captures
        raise Error, "#{path} is damaged" unless body && Digest::SHA256.hexdigest(body).start_with?(check)

        fields = JSON.parse(body.tr('-_', '+/').unpack1('m'))
        raise Error, "#{path} is not a provisioner credential" unless fields['kind'] == 'provisioner'

        @servers, @pins, @secret = fields.values_at('servers', 'pins', 'secret')
      end

      def inspect
        '#<Credential>'
      end
    end
  end
end

# frozen_string_literal: true

require 'json'
require 'net/http'
require 'openssl'

require_relative 'error'

module VagrantPlugins
  module Saltward
    # Speaks to a saltward server from the host, which therefore needs no agent and can run any system.
    class Client
      TIMEOUT_SECONDS = 10
      UNREACHABLE = [SystemCallError, SocketError, IOError, Timeout::Error, OpenSSL::SSL::SSLError].freeze

      def initialize(credential)
        @credential = credential
      end

      def post(path, **fields)
        body = JSON.generate(credential: @credential.secret, **fields)
        JSON.parse(exchange { |http| http.post(path, body, 'Content-Type' => 'application/json') })
      end

      def get(path)
        exchange { |http| http.get(path) }
      end

      private

      def exchange(&request)
        faults = @credential.servers.map do |server|
          return body_of(connection(server).start(&request))
        rescue *UNREACHABLE => e
          "#{server}: #{e.message}"
        end
        raise Error, "no server with the right key answered (#{faults.join('; ')})"
      end

      def connection(server)
        address = URI("https://#{server}")
        Net::HTTP.new(address.hostname, address.port, nil).tap do |http|
          http.use_ssl = true
          http.open_timeout = http.read_timeout = TIMEOUT_SECONDS
          # The pin stands in for both a CA and a name.
          http.verify_hostname = false
          http.verify_callback = ->(_, store) { pinned?(store.chain.first) }
        end
      end

      def pinned?(certificate)
        @credential.pins.include?(OpenSSL::Digest.hexdigest('SHA256', certificate.public_key.public_to_der))
      end

      def body_of(response)
        return response.body if response.is_a?(Net::HTTPOK)

        code, message, advice = JSON.parse(response.body).fetch('error').values_at('code', 'message', 'next')
        raise Error, "error[#{code}]: #{message}\n  #{advice}".strip
      rescue JSON::ParserError, KeyError
        raise Error, "the server answered #{response.code} #{response.message}"
      end
    end
  end
end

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
      # In a certificate of version 3. Ruby 2.7 has no other way to the key as the certificate holds it.
      PUBLIC_KEY_FIELD = 6
      UNREACHABLE = [SystemCallError, SocketError, IOError, Timeout::Error, OpenSSL::SSL::SSLError].freeze

      def initialize(credential)
        @credential = credential
      end

      def post(path, **fields)
        body = JSON.generate(credential: @credential.secret, **fields)
        JSON.parse(exchange { |http| http.post(path, body, 'Content-Type' => 'application/json') })
      end

      private

      def exchange(&request)
        faults = @credential.servers.map do |server|
          return body_of(connection(server).start { |http| request.call(pinned(http)) })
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
          # The pin stands in for both a CA and a name. Ruby 2.7 cannot turn off the check of the name alone.
          http.verify_mode = OpenSSL::SSL::VERIFY_NONE
          # A retry would connect again, and past the check of the pin.
          http.max_retries = 0
        end
      end

      def pinned(http)
        key = OpenSSL::ASN1.decode(http.peer_cert.to_der).value.first.value[PUBLIC_KEY_FIELD]
        return http if key && @credential.pins.include?(OpenSSL::Digest.hexdigest('SHA256', key.to_der))

        raise OpenSSL::SSL::SSLError, 'it does not hold the pinned key'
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

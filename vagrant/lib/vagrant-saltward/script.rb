# frozen_string_literal: true

module VagrantPlugins
  module Saltward
    # What `saltward token create --format shell` prints, made on the host from the same templates.
    module Script
      TEMPLATES = File.expand_path('templates', __dir__)
      BLANKS = %w[@id_setting@ @proof_setting@ @salt_version@ @salt_bootstrap_url@].product(['']).to_h.freeze

      class << self
        def for_grant(token, credential)
          values = BLANKS.merge(
            '@token@' => token,
            '@kind@' => 'grant',
            '@servers@' => credential.servers.join(' '),
            '@pins@' => credential.pins.map { |pin| curl_pin(pin) }.join(';')
          )
          with_files('bootstrap/shell.sh').gsub(Regexp.union(values.keys), values)
        end

        private

        def curl_pin(hex)
          "sha256//#{[[hex].pack('H*')].pack('m0')}"
        end

        def with_files(path)
          template = File.read(File.join(TEMPLATES, path)).delete("\r")
          template.gsub(%r{^@(\w+/.+)@\n}) { with_files(Regexp.last_match(1)) }
        end
      end
    end
  end
end

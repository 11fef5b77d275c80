# frozen_string_literal: true

require_relative '../minion'

module VagrantPlugins
  module Saltward
    module Action
      # Retires a machine's key once the machine is gone. A destroy can be declined, or fail.
      class Destroy
        def initialize(app, _env)
          @app = app
        end

        def call(env)
          machine = env[:machine]
          minion = machine.id && Minion.of(machine)
          fingerprint = minion&.fingerprint
          @app.call(env)
          retire(machine, minion, fingerprint) if fingerprint && machine.id.nil?
        end

        private

        def retire(machine, minion, fingerprint)
          return if minion.master?

          retired = minion.master.retire(minion.id, fingerprint)
          machine.ui.info(retired ? "Retired the Salt key of #{minion.id}." : 'Its Salt key is gone.')
        rescue StandardError => e
          machine.ui.warn("The Salt key of #{minion.id} is not retired; building it again replaces it.")
          machine.ui.warn(e.message)
        end
      end
    end
  end
end

# frozen_string_literal: true

require_relative '../minion'

module VagrantPlugins
  module Saltward
    module Action
      # Runs after all of a machine's provisioners, since a later one may be what installs Salt.
      class Verify
        def initialize(app, _env)
          @app = app
        end

        def call(env)
          @app.call(env)
          return unless (minion = Minion.of(env[:machine])) && Guest.new(env[:machine]).up?

          enrol_and_verify(minion)
          minion.dependants.each { |other| Turns.take_if_free(other) { enrol_again(other) } }
        end

        private

        def enrol_and_verify(minion)
          minion.enrol if minion.orphaned?
          minion.verify
        end

        # A halted one is enrolled when it next comes up.
        def enrol_again(machine)
          minion = Minion.of(machine)
          enrol_and_verify(minion) if minion.orphaned? && Guest.new(machine).up?
        end
      end
    end
  end
end

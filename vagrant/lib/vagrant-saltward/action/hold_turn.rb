# frozen_string_literal: true

require_relative '../turns'

module VagrantPlugins
  module Saltward
    module Action
      # Holds a machine's turn for the whole of an action.
      class HoldTurn
        def initialize(app, _env)
          @app = app
        end

        def call(env)
          Turns.take(env[:machine]) { @app.call(env) }
        end
      end
    end
  end
end

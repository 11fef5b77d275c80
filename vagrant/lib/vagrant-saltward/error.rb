# frozen_string_literal: true

module VagrantPlugins
  module Saltward
    # A failure that Vagrant prints as it is, without a backtrace.
    class Error < Vagrant::Errors::VagrantError
      def initialize(reason)
        @reason = reason
        super()
      end

      def error_message
        "saltward: #{@reason}"
      end
    end
  end
end

# frozen_string_literal: true

module VagrantPlugins
  module Saltward
    VERSION = '0.2.0'
  end
end

# frozen_string_literal: true

require_relative 'error'

module VagrantPlugins
  module Saltward
    # Picks the package for a guest from those that `server_package` names.
    module ServerPackage
      # What `uname -m` prints, and Debian's name for it.
      DEB_ARCHITECTURES = { 'x86_64' => 'amd64', 'aarch64' => 'arm64' }.freeze

      class << self
        # `named` is a path, or a glob.
        def choose(named, guest)
          return named if named.file?

          ending = ending_for(guest)
          found = Pathname.glob(named).select { |path| path.to_s.end_with?(ending) }
          raise Error, "no server_package #{named} ends in #{ending}, as the guest needs" if found.none?

          found.max_by(&:mtime)
        end

        private

        def ending_for(guest)
          architecture = guest.read('uname -m')[/\w+\z/]
          return ".#{architecture}.rpm" unless guest.command?('dpkg')

          "_#{DEB_ARCHITECTURES.fetch(architecture, architecture)}.deb"
        end
      end
    end
  end
end

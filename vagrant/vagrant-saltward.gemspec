# frozen_string_literal: true

require_relative 'lib/vagrant-saltward/version'

Gem::Specification.new do |spec|
  spec.name = 'vagrant-saltward'
  spec.version = VagrantPlugins::Saltward::VERSION
  spec.summary = 'Gives each Vagrant machine a Salt key that its master accepts, through saltward'
  spec.authors = ['The saltward maintainers']
  spec.license = 'Apache-2.0'
  # A gem holds no links, and `**` follows none. Named through its link, each shared template is a plain file.
  templates = Dir['lib/vagrant-saltward/templates/{bootstrap,systemd}/**/*']
  raise 'this checkout has no symbolic links, so the templates are missing' if templates.empty?

  spec.files = (Dir['LICENSE', 'lib/**/*.rb'] + templates).select { |path| File.file?(path) }
  spec.required_ruby_version = '>= 2.7'
  spec.metadata['rubygems_mfa_required'] = 'true'
end

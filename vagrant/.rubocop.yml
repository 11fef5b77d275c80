AllCops:
  NewCops: enable
  SuggestExtensions: false
  TargetRubyVersion: 2.7

Layout/LineLength:
  Max: 110

# Vagrant loads a plugin by its gem's name.
Naming/FileName:
  Exclude: [lib/vagrant-saltward.rb]

#!/bin/sh
# Runs Salt's bootstrap script. Older Vagrant looks for it at an address where it no longer is.
set -eu

script=$(mktemp)
curl --fail --silent --show-error --location --output "$script" \
    https://github.com/saltstack/salt-bootstrap/releases/latest/download/bootstrap-salt.sh
sh "$script" "$@"

#!/bin/sh
# Makes this machine a Salt minion through saltward. Run it as root. It holds a token: keep it secret.
@bootstrap/prepare.sh@
@bootstrap/install-salt.sh@
exec /usr/lib/saltward/join "$@"

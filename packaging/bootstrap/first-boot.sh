# shellcheck shell=sh
# If the image has Salt, this boot has already queued a start that knows nothing of the gate.
for unit in salt-minion.service venv-salt-minion.service; do
    systemctl --quiet is-enabled $unit 2>/dev/null || continue
    systemctl --no-block stop $unit
    [ -e /var/lib/saltward-agent/closed ] || systemctl --no-block start $unit
done

# cloud-init runs these by name, so this one follows runcmd, and its failure is cloud-init's.
put 700 /var/lib/cloud/instance/scripts/verify-saltward <<'END_OF_FILE'
#!/bin/sh
set -eu
@bootstrap/install-salt.sh@
exec /usr/lib/saltward/join --need-salt
END_OF_FILE

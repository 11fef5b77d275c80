#cloud-config
# Makes this machine a Salt minion through saltward. It holds a token: keep it secret.
# Add your own settings below, such as salt_minion or runcmd, to install Salt.
bootcmd:
  - |
    cloud-init-per instance saltward sh <<'END_OF_SALTWARD'
    @bootstrap/prepare.sh@

    # If the image has Salt, this boot has already queued a start that knows nothing of the gate.
    systemctl --no-block stop salt-minion.service 2>/dev/null || true

    # cloud-init runs these by name, so this one follows runcmd, and its failure is cloud-init's.
    put 700 /var/lib/cloud/instance/scripts/verify-saltward <<'END_OF_FILE'
    #!/bin/sh
    exec /usr/lib/saltward/join --need-salt
    END_OF_FILE
    END_OF_SALTWARD

#cloud-config
# Makes this machine a Salt minion through saltward. It holds a token: keep it secret.
# Add your own settings below.
bootcmd:
  - &saltward |
    cloud-init-per instance saltward sh <<'END_OF_SALTWARD'
    @bootstrap/prepare.sh@
    @bootstrap/first-boot.sh@
    END_OF_SALTWARD
# In user data of several parts, this keeps the lists of the earlier ones.
merge_how: 'list(append)+dict(no_replace,recurse_list)+str()'
# A later part's bootcmd replaces ours. So the script, which runs once, also goes to the one other early module
# that runs a command. That module adds the platform's random seed to the file, and the kernel still gets it.
random_seed:
  data: *saltward
  file: /root/.saltward-seed
  command:
    - sh
    - -c
    - sed '/^END_OF_SALTWARD$/q' "$RANDOM_SEED_FILE" | sh; cat "$RANDOM_SEED_FILE" >/dev/urandom; rm "$RANDOM_SEED_FILE"

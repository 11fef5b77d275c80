# shellcheck shell=sh
set -eu
umask 022

# put MODE PATH: no reader sees half a file, or a secret one with a wider mode.
put() {
    mkdir -p "${2%/*}"
    (umask 077 && cat >"$2.new")
    chmod "$1" "$2.new"
    mv "$2.new" "$2"
}

# These are the package's paths, so that the package can take over later.
units=/usr/lib/systemd/system
if [ ! -x /usr/bin/saltward-agent ]; then
    put 644 $units/saltward-agent.service <<'END_OF_FILE'
@systemd/agent/saltward-agent.service@
END_OF_FILE
    put 644 $units/saltward-gate.service <<'END_OF_FILE'
@systemd/agent/saltward-gate.service@
END_OF_FILE
    put 644 $units/saltward-gate-retry.service <<'END_OF_FILE'
@systemd/agent/saltward-gate-retry.service@
END_OF_FILE
    put 644 $units/saltward-fetch.service <<'END_OF_FILE'
@bootstrap/saltward-fetch.service@
END_OF_FILE
    put 644 $units/salt-minion.service.d/saltward.conf <<'END_OF_FILE'
@systemd/agent/salt-minion.service.d/saltward.conf@
END_OF_FILE
    put 644 $units/venv-salt-minion.service.d/saltward.conf <$units/salt-minion.service.d/saltward.conf
    put 755 $units-generators/saltward-agent-generator <<'END_OF_FILE'
@systemd/agent-generator@
END_OF_FILE
    put 755 /usr/lib/saltward/fetch-agent <<'END_OF_FILE'
@bootstrap/fetch-agent@
END_OF_FILE
    touch /run/saltward-new-token

    # There is no agent yet to close the gate. Salt writes these two files when it has signed in.
    state=/var/lib/saltward-agent
    if [ ! -e $state ] && ! systemctl --quiet is-active salt-minion.service venv-salt-minion.service &&
        [ -z "$(find -L /etc/*salt* /var/lib/salt -name minion_master.pub -o -name _schedule.conf 2>/dev/null)" ]; then
        install -d -m 700 $state $state/closed
        touch $state/closed/salt-minion.service $state/closed/venv-salt-minion.service
    fi
fi
[ -x /usr/lib/saltward/join ] || put 755 /usr/lib/saltward/join <<'END_OF_FILE'
@bootstrap/join@
END_OF_FILE

# Only a grant names an id. An id in Salt's config still outranks the host name.
kind='@kind@'
if [ "$kind" != grant ] && [ ! -e /etc/salt/minion_id ] && [ ! -e /etc/saltward/agent.toml ]; then
    echo 'id-from-hostname = true' | put 644 /etc/saltward/agent.toml
fi
# setting PREFIX: a line on standard input takes the place of the settings whose names start so.
setting() {
    read -r line
    [ -z "$line" ] ||
        { printf '%s\n' "$line" && grep -sv "^ *$1" /etc/saltward/agent.toml; } | put 644 /etc/saltward/agent.toml
}
setting id- <<'END_OF_FILE'
@id_setting@
END_OF_FILE
setting proof- <<'END_OF_FILE'
@proof_setting@
END_OF_FILE
put 600 /etc/saltward/token <<'END_OF_FILE'
@token@
END_OF_FILE

systemctl --quiet enable saltward-agent.service
systemctl daemon-reload

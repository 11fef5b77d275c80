# shellcheck shell=bash
# Salt masters and minions. MASTER names the container to ask.

MASTER=salt
PKI=/etc/salt/pki/master
KEY_EVENTS=/var/log/key-events

on_master() {
    on "$MASTER" "$@"
}

# install_salt NAME minion|master|syndic: from Salt's deb, which starts the daemon.
install_salt() {
    on "$1" /lab/install-salt "$2" >/dev/null
}

# working_minion NAME: installs Salt, and accepts its key by hand.
working_minion() {
    install_salt "$1" minion
    wait_for 180 on_master test -e "$PKI/minions_pre/$1"
    on_master salt-key --yes --accept "$1"
    answers "$1"
}

# The first lines of the roll-out, without applying the state. Only once, since another scenario may be applying it.
install_state() {
    on_master flock /root sh -ec "test ! -e /srv/salt/saltward.token || exit 0; $(snippet install rollout | sed '$d')"
}

# altered_token SED_SCRIPT: the token on standard input, with its contents changed.
altered_token() {
    local body
    body=$(cut -d. -f2 | { basenc --base64url -d 2>/dev/null || true; } | sed "$1" | basenc --base64url -w0 | tr -d =)
    echo "sw1.$body.$(printf %s "$body" | sha256sum | cut -c1-8)"
}

# Notes every file that ever enters the two folders, however briefly.
watch_keys() {
    wait_for 300 on_master test -d $PKI/minions_denied -a -d $PKI/minions_pre
    on_master systemd-run --quiet --unit key-watch inotifywait --monitor --event create,moved_to,modify \
        --outfile $KEY_EVENTS --format %w%f $PKI/minions_{denied,pre}
    wait_for 30 on_master journalctl --unit key-watch --grep 'Watches established'
}

# The server's settings shorten its waits, but for minion-grace: on a busy machine, a minion that a scenario stops
# would be logged as down in some runs and not in others.
start_master() {
    put "$MASTER" /etc/saltward/server.toml \
        <<<$'heartbeat = "3s"\nmaster-grace = "5s"\naes-rotation-interval = "10m"\nminion-grace = "1h"'
    install_salt "$MASTER" master
    watch_keys
    follow "$MASTER" install server
    wait_for 300 on_master saltward status
}

# ever_in denied|pre [ID]: prints the files that have been in that folder.
ever_in() {
    on_master cat $KEY_EVENTS | { grep "/minions_$1/${2:+$2\$}" || true; } | sort -u
}

ping_once() {
    [[ $(on_master salt --timeout 10 --out txt "$1" test.ping) == "$1: True" ]]
}

# A rotation of the master's AES key can make any minion miss one job.
answers() {
    wait_for 120 ping_once "$1"
}

has_rotated() {
    on_master saltward log --json | jq -e 'any(.event == "aes-rotated")'
}

# key_in NAME PATH: a hash of it, or nothing. Salt drops a key's last newline.
key_in() {
    on "$1" sh -c "! test -e $2 || tr -d '\n' <$2 | sha256sum"
}

accepted_key() {
    key_in "$MASTER" "$PKI/minions/$1"
}

# Searches every machine, the host and the logs for a line from the middle of the private key.
keeps_its_key_to_itself() {
    local line found
    line=$(on "$1" sed -n 15p /etc/salt/pki/minion/minion.pem)
    same "${#line}" 64
    # Files of other scenarios come and go meanwhile, which grep takes for an error.
    found=$(grep -rlsFf <(echo "$line") /var/lib/lxc/*/{*,overlay/delta}/{etc,home,root,srv,tmp,var} \
        "$HOME" "$TMPDIR" "$LAB/host" "$CACHE/logs" || true)
    same "$(cut -d/ -f1-5 <<<"$found" | sort -u)" "/var/lib/lxc/$1"
}

# is_minion NAME [ID]: the master accepts its key, it answers, and its key went nowhere else.
is_minion() {
    local id=${2:-$1}
    same "$(accepted_key "$id")" "$(key_in "$1" /etc/salt/pki/minion/minion.pub)"
    answers "$id"
    keeps_its_key_to_itself "$1"
    same "$(ever_in denied)" ""
}

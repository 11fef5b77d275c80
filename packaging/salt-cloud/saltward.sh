#!/bin/sh
# A salt-cloud deploy script with which the minion makes its own key. docs/salt-cloud.md has its profile.
set -eu

uploads=$(dirname "$0")
join=/etc/saltward/deploy/join.sh
before=${join%/*}/before.tar

# A deploy that does not enrol leaves a minion's key and config as they were.
finish() {
    if [ "$1" != 0 ] && [ -e "$before" ] && ! saltward-agent status >/dev/null 2>&1; then
        tar -C / -xf "$before"
    fi
    rm -rf "${join%/*}"
}
trap 'finish $?' EXIT

fail() {
    echo "saltward: $*" >&2
    exit 1
}

[ ! -e "$uploads/minion.pem" ] ||
    fail 'salt-cloud made a key on the master; the profile needs deploy: 1, pub_key: "" and priv_key: ""'
[ -e $join ] || fail "the profile's file_map did not upload $join"

if [ -e /etc/salt/pki/minion/minion.pem ] || [ -e /var/lib/salt/pki/minion/minion.pem ]; then
    (umask 077 && tar -C / --ignore-failed-read -cf "$before" etc/salt var/lib/salt/pki var/lib/saltward-agent 2>/dev/null)
fi

# saltify's destroy leaves the machine running, with a key that the master will never take back.
if saltward-agent status --json 2>/dev/null | grep -qE '"code":"(not-accepted|left)"'; then
    systemctl stop salt-minion.service || true
    saltward-agent seal >/dev/null
fi

# put UPLOAD PATH
put() {
    [ ! -e "$uploads/$1" ] || install -D -m 644 "$uploads/$1" "$2"
}

# Enrolling needs the config, which names the id. Until Salt is installed it is a drop-in, since dpkg would
# stop to ask about a main file that it did not make.
early=/etc/salt/minion.d/00-salt-cloud.conf
put grains /etc/salt/grains
if ! command -v salt-minion >/dev/null; then
    [ -n "${INSTALL_SALT:-}" ] || fail "Salt is not installed, and the profile's script_env has no INSTALL_SALT"
    put minion $early
    sh $join
    sh -ec "$INSTALL_SALT"
    set -- /usr/lib/saltward/join --need-salt
else
    set -- sh $join
fi
put minion /etc/salt/minion
rm -f $early
"$@"

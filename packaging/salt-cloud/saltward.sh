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

if [ -e /etc/salt/pki/minion/minion.pem ]; then
    (umask 077 && tar -C / --ignore-failed-read -cf "$before" etc/salt var/lib/saltward-agent 2>/dev/null)
fi

# saltify's destroy leaves the machine running, with a key that the master will never take back.
if saltward-agent status --json 2>/dev/null | grep -qE '"code":"(not-accepted|left)"'; then
    systemctl stop salt-minion.service || true
    saltward-agent seal >/dev/null
fi

# Before enrolling, since it names the id.
mkdir -p /etc/salt
for file in minion grains; do
    [ ! -e "$uploads/$file" ] || install -m 644 "$uploads/$file" /etc/salt/$file
done

if command -v salt-minion >/dev/null; then
    sh $join
else
    [ -n "${INSTALL_SALT:-}" ] || fail "Salt is not installed, and the profile's script_env has no INSTALL_SALT"
    sh $join
    sh -ec "$INSTALL_SALT"
    /usr/lib/saltward/join --need-salt
fi

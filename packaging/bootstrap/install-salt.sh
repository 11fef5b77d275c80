# shellcheck shell=sh
# The machine enrols first, so that Salt starts with a key that the master accepts.
salt_version='@salt_version@'
if [ -n "$salt_version" ] && ! command -v salt-minion >/dev/null && ! command -v venv-salt-minion >/dev/null; then
    /usr/lib/saltward/join
    installer=$(mktemp)
    curl --fail --silent --show-error --location --retry 4 --output "$installer" '@salt_bootstrap_url@'
    sh "$installer" stable "$salt_version"
    rm "$installer"
    set -- --need-salt
fi

# shellcheck shell=sh
# What the deb and the rpm both do. The package's own file adds `installed`, `removing` and `purged`.

has_systemd() {
    command -v systemctl >/dev/null
}

# Does nothing while an image is being built, and never fails the package manager.
live() {
    [ -d /run/systemd/system ] || return 0
    systemctl "$@" || true
}

# set_up UNIT first|upgrade: an upgrade leaves a unit that an operator disabled or stopped as it is.
set_up() {
    has_systemd || return 0
    live daemon-reload
    action=try-restart
    if [ "$2" = first ]; then
        systemctl --quiet enable "$1" || true
        action=restart
    fi
    if [ -x /usr/sbin/policy-rc.d ] && ! /usr/sbin/policy-rc.d "$1" restart; then
        return 0
    fi
    live --no-block "$action" "$1"
}

take_down() {
    has_systemd || return 0
    systemctl --quiet disable "$1" || true
    live stop "$@"
}

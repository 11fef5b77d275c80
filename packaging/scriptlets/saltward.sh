# shellcheck shell=sh

installed() {
    set_up saltward.service "$1"
}

removing() {
    take_down saltward.service
}

purged() {
    [ ! -d /var/lib/saltward ] || echo "saltward: keeping /var/lib/saltward, which holds the archive of minion keys"
}

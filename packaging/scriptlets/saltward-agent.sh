# shellcheck shell=sh

installed() {
    # A bootstrap script leaves these, and they would bring the agent back after its removal.
    rm -rf /usr/lib/saltward/fetch-agent /usr/lib/systemd/system/saltward-gate.service.d \
        /usr/lib/systemd/system/saltward-fetch.service
    set_up saltward-agent.service "$1"
}

removing() {
    take_down saltward-lxc-report.timer
    take_down saltward-agent.service saltward-gate-retry.service
}

# Salt's key and minion.d/saltward.conf stay, since the minion needs them.
purged() {
    rm -rf /var/lib/saltward-agent /etc/saltward/token
}

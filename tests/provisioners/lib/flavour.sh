# shellcheck shell=bash
# The main job, with the packaged units, on a site of its own that has one flavour of Salt's packages.

# install_ours NAME PACKAGE
install_ours() {
    case $FLAVOUR in
    deb) on "$1" sh -c "dpkg --install /lab/packages/$2_*.deb" ;;
    rpm) on "$1" sh -c "rpm --install --nodeps /lab/packages/$2-[0-9]*.rpm" ;;
    esac
}

start_site() {
    machine "$MASTER"
    put "$MASTER" /etc/saltward/server.toml <<END
advertise = ["$(address_of "$MASTER")"]
heartbeat = "3s"
master-grace = "5s"
[pools.web]
share-ssh-keys = true
END
    # In the main file, which the rpm lets only root read. Without it, no command of Salt's finds the master.
    on "$MASTER" /lab/install-salt master "$FLAVOUR"
    on "$MASTER" sh -c 'echo "ret_port: 4516" >>/etc/salt/master && systemctl restart salt-master'
    watch_keys
    install_ours "$MASTER" saltward
    wait_for 300 on_master saltward status
}

# build NAME
build() {
    machine "$1"
    put "$1" /etc/saltward/agent.toml <<<$'[ssh]\nhost-keys = "/etc/ssh"\nknown-hosts = "/etc/ssh/ssh_known_hosts"'
    install_ours "$1" saltward-agent
    on_master saltward token create --id "$1" --pool web | put "$1" /etc/saltward/token 600
    on "$1" /lab/install-salt minion "$FLAVOUR"
    on "$1" saltward-agent verify --wait 3m
    is_minion "$1"
}

trusts_own_address() {
    on "$1" ssh-keygen -F "$(address_of "$1")" -f /etc/ssh/ssh_known_hosts
}

main_job() {
    local FLAVOUR=$1 MASTER=hub-$1 web=web-$1 first_key
    start_site
    same "$(on_master ps -o user= -p "$(unit "$MASTER" saltward MainPID)")" salt
    passed "beside Salt's $FLAVOUR, whose config is $(on_master stat -c '%a %U:%G' /etc/salt/master), the server runs as salt"

    build "$web"
    first_key=$(accepted_key "$web")
    wait_for 60 trusts_own_address "$web"
    passed "a machine enrols and answers, and its SSH host key is trusted by address too"

    destroy "$web"
    on_master sh -c 'rm -rf /var/cache/salt/*'
    # Salt itself needs a restart after that. The server gets none.
    on_master systemctl restart salt-master
    build "$web"
    differ "$first_key" "$(accepted_key "$web")"
    passed "after the master's cache is deleted, it is rebuilt and answers"

    on_master saltward retire "$web"
    same "$(accepted_key "$web")" ""
    wait_for 180 has_rotated
    same "$(unit "$MASTER" saltward NRestarts)" 0
    passed "it is retired, and the master rotates its AES key"
    destroy "$web"
    destroy "$MASTER"
}

# shellcheck shell=bash disable=SC2034  # The demos use these variables.
# What both demos need: a temporary folder, daemons that stop with the demo, and a real Salt master.

repository=$(cd "$(dirname "$0")/../.." && pwd)
target=${CARGO_TARGET_DIR:-$repository/target}
venv=$target/salt/${SALT:-3008}
PATH=${SALTWARD_BIN_DIR:-$target/debug}:$venv/bin:$PATH

# Not TMPDIR, which may be too long for the path of a Unix socket.
work=$(mktemp -d /tmp/saltward-demo.XXXXXX)
master=$work/master
touch "$work/server.toml"
declare -A daemons=()
unset SALTWARD_TOKEN
read -r publish_port ret_port saltward_port web_port < <(python -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]
print(*(s.getsockname()[1] for s in sockets))')

bold='' plain=''
if [[ -t 1 && ! ${NO_COLOR:-} ]]; then
    bold=$'\e[1m' plain=$'\e[0m'
fi

say() {
    printf '\n%s%s%s\n' "$bold" "$*" "$plain"
}

die() {
    echo "demo: $*" >&2
    tail -n 15 "$work"/*.log >&2
    exit 1
}

# Each command finds its own host's folders, so what is shown is what an operator would type.
salt() { command salt -c "$master/etc/salt" "$@"; }
salt-key() { command salt-key -c "$master/etc/salt" "$@" 2>>"$work/salt-key.log"; }
saltward() {
    command saltward --config "$work/server.toml" --state-dir "$master/saltward" --salt-config-dir "$master/etc/salt" "$@"
}

# start NAME COMMAND...: runs a daemon in a process group of its own, so that its children stop with it.
start() {
    set -m
    "${@:2}" >"$work/$1.log" 2>&1 </dev/null &
    set +m
    daemons[$1]=$!
    disown
}

has_exited() {
    ! kill -0 "${daemons[$1]}" 2>/dev/null
}

stop() {
    [[ ${daemons[$1]:-} ]] || return 0
    kill -s KILL -- "-${daemons[$1]}" 2>/dev/null || true
    wait_until "$1 to stop" has_exited "$1"
    unset "daemons[$1]"
}

clean_up() {
    local name
    for name in "${!daemons[@]}"; do
        stop "$name"
    done
    rm -rf "$work"
}
trap clean_up EXIT

# wait_until WHAT COMMAND...
wait_until() {
    local deadline=$((SECONDS + 180))
    until "${@:2}" >/dev/null 2>"$work/waiting.log"; do
        ((SECONDS < deadline)) || die "timed out waiting for $1"
        sleep 0.3
    done
}

has_logged() {
    grep -q "$2" "$work/$1.log"
}

# configure ROOT master|minion: writes the settings on standard input, and those that both hosts need.
configure() {
    mkdir -p "$1/etc/salt"
    cat - >"$1/etc/salt/$2" <(printf '%s\n' "root_dir: $1" "user: $(id -un)" \
        "publish_port: $publish_port" "enable_fqdns_grains: False" "log_level: info")
}

start_master() {
    configure "$master" master <<END
interface: 127.0.0.1
ret_port: $ret_port
worker_threads: 3
gather_job_timeout: 1
END
    start master salt-master -c "$master/etc/salt"
    wait_until "the master" has_logged master "Worker binding to socket"
}

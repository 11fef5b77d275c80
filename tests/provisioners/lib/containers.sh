# shellcheck shell=bash
# Containers that are overlays on the lab's image.

# reserve_address NAME [LAST_OCTET]: a name keeps its address when it is built again.
reserve_address() {
    local file=$LAB/addresses/$1
    [[ -e $file ]] && return
    (
        flock 3
        local taken=("$LAB"/addresses/*)
        echo "$SUBNET.${2:-$((${#taken[@]} + 10))}" >"$file"
    ) 3<"$LAB/addresses"
}

address_of() {
    cat "$LAB/addresses/$1"
}

# files_of NAME: what the container has written. Write there only while it is stopped.
files_of() {
    echo "/var/lib/lxc/$1/delta"
}

# create NAME [FILES]: a blank machine, or a copy of the files of another.
create() {
    local name=$1 files
    files=$(files_of "$name")
    reserve_address "$name"
    mkdir -p "/var/lib/lxc/$name/rootfs"
    [[ ! ${2:-} ]] || cp -a "$2" "$files"
    write_file "$files/etc/hostname" <<<"$name"
    write_file "$files/etc/hosts" <<<"$(cat "$CACHE/image/rootfs/etc/hosts")"$'\n'"127.0.1.1 $name"
    write_file "/var/lib/lxc/$name/config" <<END
$(cat /etc/lxc/default.conf)
lxc.uts.name = $name
lxc.rootfs.path = overlay:$CACHE/image/rootfs:$files
END
}

boot() {
    lxc-start --name "$1" </dev/null 2>&1 | cat
    wait_for 120 on "$1" systemctl is-active basic.target
}

machine() {
    create "$@"
    boot "$1"
}

# As when the plug is pulled.
destroy() {
    lxc-stop --name "$1" --kill
    rm -rf --one-file-system "/var/lib/lxc/${1:?}"
}

# feed NAME COMMAND...: runs it there with this standard input. Every stream is a pipe, since lxc-attach
# changes the owner and mode of a file that it is given as one.
feed() {
    {
        cat | lxc-attach --name "$1" --clear-env -v HOME=/root -v LANG=C.UTF-8 -v DEBIAN_FRONTEND=noninteractive \
            -v PATH=/usr/sbin:/usr/bin -- "${@:2}" 2>&1 >&3 | cat >&2
    } 3>&1 | cat
}

on() {
    feed "$@" </dev/null
}

# put NAME PATH [MODE]
put() {
    feed "$1" install -D -m "${3:-644}" /dev/stdin "$2"
}

# unit NAME UNIT PROPERTY
unit() {
    on "$1" systemctl show --value --property "$3" "$2"
}

# shellcheck shell=bash
# Containers in which cloud-init runs, pinned to NoCloud.

# first_boot NAME USER_DATA [FILES]: with that file of the master's /root.
first_boot() {
    local files seed
    create "$1" "${3:-}"
    files=$(files_of "$1")
    seed=$files/var/lib/cloud/seed/nocloud
    grep -qxF "$NOCLOUD_PIN" "$CACHE/image/rootfs/etc/cloud/cloud.cfg.d/99_lab.cfg" ||
        die "the image's cloud-init is not pinned to NoCloud"
    # A whiteout, which enables cloud-init in this container alone.
    mkdir -p "$files/etc/cloud"
    mknod "$files/etc/cloud/cloud-init.disabled" c 0 0
    write_file "$seed/meta-data" <<<"{instance-id: i-$RANDOM, local-hostname: $1}"
    on_master cat "/root/$2" | write_file "$seed/user-data" 600
    boot "$1"
}

outcome() {
    on "$1" timeout 600 cloud-init status --wait --long
}

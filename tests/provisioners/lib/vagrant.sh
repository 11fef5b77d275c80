# shellcheck shell=bash
# Real Vagrant with the LXC provider, the built gem, and the lab's image as its box.

BOX=generic/debian12
export VAGRANT_HOME=$HOME/vagrant-${0##*/} VAGRANT_CHECKPOINT_DISABLE=1 VAGRANT_DEFAULT_PROVIDER=lxc

# Through pipes, for the same reason as `feed`.
vagrant() {
    true | command vagrant "$@" 2>&1 | cat
}

# project NAME: makes that folder the current one, with the plugin and the box installed.
project() {
    local box=$VAGRANT_HOME/boxes/${BOX/\//-VAGRANTSLASH-}/0/lxc
    write_file "$box/metadata.json" <<<'{"provider": "lxc", "version": "1.0.0"}'
    touch "$box/lxc-config"
    ln -s "$CACHE/image/rootfs.tar.gz" "$box"
    cp "$HERE/lab/Vagrantfile" "$VAGRANT_HOME"
    (cd "$LAB/share/packages" && follow_here vagrant plugin)
    mkdir "$HOME/$1"
    cd "$HOME/$1" || exit
    cp "$HERE/lab/install-salt.sh" .
}

container_of() {
    cat ".vagrant/machines/$1/lxc/id"
}

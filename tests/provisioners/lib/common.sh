# shellcheck shell=bash
# shellcheck disable=SC2034  # The scripts that source this use them.
# Where things are, and the few helpers that every script here needs.

REPOSITORY=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
HERE=$REPOSITORY/tests/provisioners
TARGET=${CARGO_TARGET_DIR:-$REPOSITORY/target}
# What takes time to build, and the logs of the last run.
CACHE=$TARGET/lab
# A tmpfs that exists only inside the lab. Every container sees $LAB/share as /lab.
LAB=/run/lab
SALT=${SALT:-3008}
SALT_PACKAGES=$CACHE/salt-packages/$SALT
OLD_GLIBC=$TARGET/tools/glibc/x86_64-conda-linux-gnu/sysroot/lib64
OLD_RUBY=$TARGET/tools/ruby/bin/ruby
SUBNET=10.77.0
NOCLOUD_PIN='datasource_list: [ NoCloud, None ]'

umask 022

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# write_file PATH [MODE]: writes standard input there, making the folders.
write_file() {
    install -D -m "${2:-644}" /dev/stdin "$1"
}

# wait_for SECONDS COMMAND...
wait_for() {
    local deadline=$((SECONDS + $1)) output
    shift
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || die "timed out waiting for: $*"$'\n'"$output"
        sleep 0.5
    done
}

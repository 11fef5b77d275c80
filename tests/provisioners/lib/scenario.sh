# shellcheck shell=bash
# What each scenario starts with.

set -Eeuo pipefail
shopt -s extglob inherit_errexit
source "${BASH_SOURCE%/*}/common.sh"
source "${BASH_SOURCE%/*}/checks.sh"
source "${BASH_SOURCE%/*}/containers.sh"
source "${BASH_SOURCE%/*}/salt.sh"

trap 'echo "${BASH_SOURCE##*/}: line $LINENO failed: $BASH_COMMAND" >&2' ERR

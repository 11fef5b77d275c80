# shellcheck shell=bash
# What each scenario starts with.

set -Eeuo pipefail
shopt -s inherit_errexit
source "${BASH_SOURCE%/*}/common.sh"
source "${BASH_SOURCE%/*}/checks.sh"
source "${BASH_SOURCE%/*}/containers.sh"
source "${BASH_SOURCE%/*}/salt.sh"

trap '((BASH_SUBSHELL)) || echo "${0##*/}: failed at line ${BASH_LINENO[*]} $LINENO" >&2' ERR

#!/bin/sh
# Stands in for the download of Salt's bootstrap script, and for the part of it that needs Salt's package
# repository. The real script then does the rest: configuring, restarting and checking the daemons.
set -eu

case " $* " in
*" -M "*) /lab/install-salt master ;;
*) /lab/install-salt minion ;;
esac
case " $* " in
*" -c "*) sh /lab/bootstrap-salt.sh -C "$@" ;;
esac

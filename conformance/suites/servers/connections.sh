#!/bin/bash
# Redis holds 10,000 connections at once: from the host, and over the private loopback.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

crowd=${0%/*}/crowd.py
ulimit -n "$(ulimit -Hn)"

start redis-cli -e -p "$port" dbsize
prints 10000 python3 "$crowd" "$port" 10000
stop TERM 0

# shellcheck disable=SC2016
prints 10000 "$clathra" run --ro "$crowd" sh -ec '
    redis-server --bind 127.0.0.1 --port "$1" --maxclients 10100 --logfile /dev/null &
    until redis-cli -e -p "$1" dbsize >/dev/null 2>&1; do kill -0 $! && sleep 0.1; done
    python3 "$0" "$1" 10000' "$crowd" "$port"

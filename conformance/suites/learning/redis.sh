#!/bin/bash
# Redis saves where it saved while it was learned, and reads no settings but its own.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

redis() { redis-cli -e -p "$port" "$@"; }

mkdir -p app/data
printf '%s\n' "bind 127.0.0.1" "port $port" "dir $PWD/app/data" >app/redis.conf
echo 'maxclients 7' >app/unused.conf

"$clathra" learn -o clathra.toml redis-server app/redis.conf &
server=$!
eventually redis set greeting hello
stop INT 0

start redis get greeting
prints hello redis get greeting
redis set greeting again
redis save
stop TERM 0
grep again app/data/dump.rdb

"$clathra" run -m clathra.toml -- --include "$PWD/app/unused.conf" 2>refusal >&2 && exit 1
grep 'unused.conf.*No such file' refusal

#!/bin/bash
# Redis saves from a forked child, and a new sandbox finds what it saved.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

redis() { redis-cli -e -p "$port" "$@"; }
has_saved() { redis info persistence | grep rdb_bgsave_in_progress:0; }

start redis dbsize
redis-benchmark -p "$port" -q -n 20000 -r 10000 -t set,get,lpush
redis set greeting hello
keys=$(redis dbsize)

prints 'Background saving started' redis bgsave
eventually has_saved
redis-check-rdb data/dump.rdb
stop KILL 137

start redis get greeting
prints hello redis get greeting
prints "$keys" redis dbsize
stop TERM 0

#!/bin/bash
# Redis has its data only in memory. It goes on from a file, and then in another network namespace.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

redis() { redis-cli -e -p "$port" "$@"; }

# Restores an image, in which the data must be as it was.
resume() {
    "$clathra" restore --accept-policy --name cache "$@" <&0 &
    server=$!
    eventually redis ping
    prints "$digest" redis debug digest
}

save() {
    "$clathra" checkpoint cache -o "$1"
    prints refused sh -c "redis-cli -p $port ping 2>&1 | grep -o refused"
}

if [[ -v digest ]]; then
    /sbin/ip link set lo up
    resume -
    redis-benchmark -p "$port" -q -n 5000 -t set,get
    prints OK redis save
    stop TERM 0
    exit
fi

"$clathra" run --name cache --listen "127.0.0.1:$port" --cwd /tmp \
    redis-server --bind 127.0.0.1 --port "$port" --save '' --enable-debug-command yes &
server=$!
eventually redis ping
redis-benchmark -p "$port" -q -n 20000 -r 10000 -d 200 -t set,lpush,sadd,hset,zadd
redis set fleeting soon ex 1000
digest=$(redis debug digest)
save image
ends 137

resume image
redis flushall
stop TERM 0
prints --copy sh -c "'$clathra' restore --accept-policy image 2>&1 | grep -o -e --copy"

resume --copy image
save - | digest=$digest unshare --map-current-user --keep-caps --net bash "$0" "$@"
ends 137

#!/bin/bash
# wrk makes 100,000 requests of a wasi:http component. None may fail, and memory must stay flat.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

# A leak of 16 bytes for each request would exceed this.
allowed_growth_kib=1536

# The KiB that a process and its descendants use. Pages of files come and go as the host pleases.
memory() {
    local total child
    total=$(awk '/^(RssAnon|RssShmem|VmSwap):/ { sum += $2 } END { print sum }' "/proc/$1/status")
    for child in $(pgrep -P "$1" || true); do
        total=$((total + $(memory "$child")))
    done
    echo "$total"
}

# Sets `served` to at least this many requests. wrk stops by the clock, and not by a count.
hammer() {
    for ((served = 0; served < $1; served += $(awk '/requests in/ { print $1 }' report))); do
        wrk --connections 64 --threads 1 --duration 5s --timeout 30s "$url/load" >report
        prints '' sed -nE '/Non-2xx|Socket errors|^ *0 requests/p' report
    done
}

start fetch /
prints 'Hello, /you!' fetch /you
hammer 20000
before=$(memory "$server")
hammer 100000
after=$(memory "$server")
echo "remark: $served requests; memory went from $before to $after KiB"
((after - before <= allowed_growth_kib))
stop TERM 0

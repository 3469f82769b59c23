#!/bin/bash
# What the other scripts here share. Each is run in a copy of an example, as
# `SCRIPT CLATHRA PORT [OPTION...]`.
set -eEuo pipefail
trap 'echo "failed at line $LINENO of ${BASH_SOURCE[0]##*/}: $BASH_COMMAND" >&2' ERR
trap 'jobs -p | xargs -r kill -KILL' EXIT

clathra=$1 port=$2 options=("${@:3}")
url=http://127.0.0.1:$port

# Starts the example, and waits until a command succeeds.
start() {
    "$clathra" run "${options[@]}" -m clathra.toml &
    server=$!
    eventually "$@"
}

# stop SIGNAL STATUS
stop() {
    kill "-$1" "$server"
    ends "$2"
}

# ends STATUS
ends() {
    local status=0
    wait "$server" || status=$?
    prints "$1" echo "$status"
}

eventually() {
    until "$@" &>/dev/null; do
        kill -0 "$server"
        sleep 0.1
    done
}

# prints TEXT COMMAND...
prints() {
    local output
    output=$("${@:2}")
    [[ $output == "$1" ]] || { echo "${*:2}: printed '$output', not '$1'" >&2 && return 1; }
}

# fetch PATH [OPTION...]
fetch() {
    curl --silent --show-error --fail "${@:2}" "$url$1"
}

worker() {
    fetch / --output /dev/null --write-out '%header{x-worker}\n'
}

# load [OPTION...]: 2,000 requests, 20 at a time, all of which succeed.
load() {
    ab -q -n 2000 -c 20 "$@" "$url/" >report
    grep -E '^Complete requests: +2000$' report
    grep -E '^Failed requests: +0$' report
    prints '' sed -n /Non-2xx/p report
}

# What every web server must do with the files in site/.
serves_files() {
    head -c 20000000 /dev/urandom >site/large
    fetch / | cmp - site/index.html
    fetch /large | cmp - site/large
    fetch /large --range 1000-1999 | cmp - <(head -c 2000 site/large | tail -c 1000)
    prints 404 curl --silent --output /dev/null --write-out '%{http_code}' "$url/absent"
    load
    load -k
}

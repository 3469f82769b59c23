#!/bin/bash
# Redis serves, from a trusted copy beside the manifest.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

cp /usr/bin/redis-server .
convert redis-server.manifest.template

start redis-cli -e ping
redis-benchmark -q -n 2000 -t set,get
redis-cli -e set greeting hello
prints hello redis-cli get greeting
stop TERM 0

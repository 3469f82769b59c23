#!/bin/bash
# curl, in a sandbox of its own, reaches nginx by address or by name, and only under a rule.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

confined() { "$clathra" run "$@" curl --silent --fail "$target"; }
is_refused() { prints 7 echo "$(confined "$@" || echo $?)"; }

start fetch /
head -c 20000000 /dev/urandom >site/large
target=$url/large
confined --connect "127.0.0.1:$port" | cmp - site/large
is_refused
is_refused --connect "127.0.0.2:$port"

target=http://localhost:$port/
confined --connect "localhost:$port" | cmp - site/index.html
stop TERM 0

#!/bin/bash
# The primary of a Node.js cluster passes connections to both its workers.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

both_answer() { [[ $(worker) != "$(worker)" ]]; }

start fetch /
eventually both_answer
head -c 5000000 /dev/urandom >body
prints "$(sha256sum <body | cut -d' ' -f1)" fetch / --data-binary @body
load
stop TERM 143

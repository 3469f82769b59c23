#!/bin/bash
# The JDK compiles a server and runs it.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start fetch /
head -c 5000000 /dev/urandom >body
fetch / --data-binary @body | cmp - body
load
stop TERM 143

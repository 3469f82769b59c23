#!/bin/bash
# lighttpd serves files, and runs a CGI program.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start fetch /
serves_files
prints HELLO fetch /shout.sh --data hello
stop INT 0

#!/bin/bash
# nginx serves from its workers, and replaces them at a reload.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start fetch /
serves_files

before=$(worker)
sed -i 's|root /srv/site;|return 200 reloaded;|' nginx.conf
kill -HUP "$server"
# The old workers go on accepting for a moment after the new ones have started.
is_replaced() { [[ $(worker) != "$before" ]] && prints reloaded fetch /; }
eventually is_replaced
stop QUIT 0

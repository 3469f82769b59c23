#!/bin/bash
# nginx serves from its workers, and replaces them at a reload.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start fetch /
serves_files

before=$(worker)
sed -i 's|root /srv/site;|return 200 reloaded;|' nginx.conf
kill -HUP "$server"
eventually prints reloaded fetch /
[[ $(worker) != "$before" ]]
stop QUIT 0

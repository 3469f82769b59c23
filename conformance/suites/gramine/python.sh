#!/bin/bash
# Python runs the example's scripts: a greeting, a web server and its client.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

convert python.manifest.template -D "entrypoint=$(realpath /usr/bin/python3)" -D ra_type=none

prints 'Hello World' guest scripts/helloworld.py
"$clathra" run -m clathra.toml -- scripts/dummy-web-server.py "$port" &
server=$!
eventually fetch /
guest scripts/test-http.py 127.0.0.1 "$port" | grep -F "$(fetch /)"
stop TERM 143

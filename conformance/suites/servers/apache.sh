#!/bin/bash
# Apache forks children as the load needs, and restarts gracefully.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start fetch /
serves_files

echo restarted >site/other.html
echo 'DirectoryIndex other.html' >>apache.conf
kill -USR1 "$server"
eventually prints restarted fetch /
stop TERM 0

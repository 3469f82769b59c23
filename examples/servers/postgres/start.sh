#!/bin/sh
# Makes a cluster if there is none, and serves it.
set -eu
for directory in /usr/lib/postgresql/*/bin; do PATH=$directory:$PATH; done

if [ ! -d "$PGDATA" ]; then
    echo "${PGPASSWORD:?choose a password for the user postgres}" >/tmp/password
    initdb --username=postgres --pwfile=/tmp/password --auth=scram-sha-256 --locale=C.UTF-8
fi
exec postgres -h 127.0.0.1 -k /run

#!/bin/sh
# What a shell does by longjmp and by signals. Any failure ends it with a status other than 0.
# shellcheck disable=SC2016
set -eu

[ "$( (eval 'if') 2>/dev/null || echo caught)" = caught ]
[ "$(trap 'echo left' EXIT && exit 3)" = left ]

# Each signal must stop a loop that makes no system call.
for round in 1 2 3; do
    seen=
    trap 'seen=$round' USR1
    sleep 0.1 && kill -USR1 $$ &
    until [ "$seen" = "$round" ]; do :; done
    wait
done

depth() { if [ "$1" = 0 ]; then echo bottom; else depth $(($1 - 1)); fi; }
[ "$(depth 900 | tr b B | { read -r word && echo "$word"; })" = Bottom ]

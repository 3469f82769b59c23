#!/bin/sh
# Many short processes, as a configure script or an installer has.
set -eu
for round in 1 2 3 4 5 6 7 8 9 10; do
    mkdir tree
    seq 200 >tree/numbers
    cp tree/numbers "tree/copy$round"
    grep 7 "tree/copy$round" | sort -r | sed s/7/x/ | wc -l >tree/count
    test "$(cat tree/count)" = 38
    ls -l tree >/dev/null
    date >tree/stamp
    rm -r tree
done

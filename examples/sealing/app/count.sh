#!/bin/sh
# Counts its own runs. Sealing takes no code: /state is a directory like any other.
runs=0
if [ -e /state/runs ]; then
    read -r runs </state/runs
fi
echo $((runs + 1)) >/state/runs
echo "run $((runs + 1))"

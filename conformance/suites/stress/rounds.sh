#!/bin/bash
# rounds.sh SECONDS STRESSOR...: at least two rounds of a second of each, with the heap after each.
seconds=$1
shift
for ((round = 0; round < 2 || SECONDS < seconds; round++)); do
    for stressor; do
        read -r name options <<<"$stressor"
        # shellcheck disable=SC2086 # The options are several words.
        setpriv --reuid=65534 --regid=65534 --clear-groups timeout --signal=KILL 60 \
            stress-ng "--$name" 2 $options --verify --timeout 1 >log 2>&1 ||
            { echo "FAILED $name, with status $?" && head -n 8 log; }
        grep -m1 -E 'skipp(ed|ing)' log && echo "FAILED $name, which was skipped"
    done
    # The last processes are still freeing what they had.
    sleep 2
    echo 3 >/proc/sys/vm/drop_caches
    grep Slab: /proc/meminfo
done

#!/bin/bash
# apart.sh SCRIPT RUNTIME: as root, runs a script that starts an engine.
#
# It gets a network with only loopback, its own processes and mounts, empty directories in memory
# wherever engines keep state, and as the top of each hierarchy a new cgroup beneath the caller's.
# All that it starts ends with it.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

if [[ $1 == --inside ]]; then
    ip link set lo up
    while read -r point cgroup; do
        mount --bind "$cgroup" "$point"
    done <<<"$2"
    for directory in /run /var/lib /var/cache /dev/shm; do
        mount -t tmpfs tmpfs "$directory"
    done
    mkdir /run/work
    cd /run/work
    HOME=$PWD TMPDIR=$PWD bash "${@:3}"
    exit
fi

# Prints where each hierarchy is mounted, and the directory of this process's cgroup in it.
own_cgroups() {
    local controllers path filter point
    while IFS=: read -r _ controllers path; do
        filter=(-t cgroup2)
        [[ -z $controllers ]] || filter=(-t cgroup -O "$controllers")
        point=$(findmnt -nf -o TARGET "${filter[@]}") && echo "$point $point${path%/}"
    done </proc/self/cgroup
}

cgroups=$(own_cgroups | sed "s|\$|/clathra-suite-$$|")
remove_cgroups() {
    while read -r _ cgroup; do
        [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -exec rmdir {} +
    done <<<"$cgroups"
}
trap remove_cgroups EXIT

(
    while read -r _ cgroup; do
        mkdir "$cgroup"
        for file in cpuset.cpus cpuset.mems; do
            [[ ! -e $cgroup/tasks || ! -e $cgroup/$file ]] || cat "$cgroup/../$file" >"$cgroup/$file"
        done
        echo "$BASHPID" >"$cgroup/cgroup.procs"
    done <<<"$cgroups"
    exec unshare --net --mount --ipc --uts --cgroup --pid --fork --kill-child --mount-proc \
        "$0" --inside "$cgroups" "$@"
)

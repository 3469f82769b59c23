#!/bin/bash
# podman.sh RUNTIME
# shellcheck disable=SC2016 source-path=SCRIPTDIR
here=$(dirname "$0")
source "$here/checks.sh"

podman=(podman --runtime "$1" --storage-driver vfs --cgroup-manager cgroupfs --events-backend none)
limits=(--ulimit nofile=1024:1024 --ulimit nproc=1024:1024)
run=("${podman[@]}" run --pull never --network none "${limits[@]}")
elf=localhost/elf:1 wasm=localhost/wasm:1
"${podman[@]}" load --quiet --input "$here/elf.tar"
"${podman[@]}" load --quiet --input "$here/wasm.tar"

gives 0 '*-clathra box' "${run[@]}" --rm --hostname box $elf sh -c 'echo $(uname -r) $(hostname)'
gives 0 $'near\nfar' "${run[@]}" --rm $wasm
gives 2 '' "${run[@]}" --rm $wasm /app/show.wasm absent /absent
gives 42 '' "${run[@]}" --rm $elf sh -c 'exit 42'
gives 127 '' "${run[@]}" --rm $elf absent
gives 126 '' "${run[@]}" --rm $elf /etc/passwd
gives 0 PIPED "${run[@]}" --rm -i $elf tr '[:lower:]' '[:upper:]' <<<piped
size='until [ "$(stty size 2>&1)" = "11 77" ]; do sleep 0.1; done; echo sized >/dev/tty'
gives 0 sized on_terminal "${run[@]}" --rm -it $elf sh -c "$size"

# The files of an image keep their owners.
gives 0 $'of ann\nann ann\nann' "${run[@]}" --rm $elf sh -c 'cat /home/ann/diary
    su ann -c "touch /tmp/a; mkdir /tmp/b; ! cat /etc/shadow && ! touch /etc/c"
    echo $(stat -c %U /tmp/a /tmp/b); touch /d; chown ann /d; stat -c %U /d'
gives 0 $'of ann\nann' "${run[@]}" --rm --user ann $elf sh -c 'cat ~/diary
    ! cat /etc/shadow && ! touch /etc/c && ln -s diary ~/link && stat -c %U ~/link'
gives 1 '' "${run[@]}" --rm --cap-drop all $elf cat /home/ann/diary

mkdir volume
echo given >volume/in
gives 0 '' "${run[@]}" --rm --read-only -v "$PWD/volume:/data" $elf cp /data/in /data/out
gives 0 given cat volume/out
gives 1 '' "${run[@]}" --rm -v "$PWD/volume:/data:ro" $elf rm /data/in
gives 0 given "${run[@]}" --rm -v "$PWD/volume:/data:ro" $wasm show.wasm /data/in

hog='head -c 200000000 /dev/zero | tail >/dev/null'
gives 0 '' "${run[@]}" --rm --memory 1g $elf sh -c "$hog"
gives 137 '' "${run[@]}" --rm --memory 64m $elf sh -c "$hog"
crowd='for i in $(seq 40); do sleep 100 & done'
gives 0 '' "${run[@]}" --rm --pids-limit 60 $elf sh -c "$crowd"
gives 2 '' "${run[@]}" --rm --pids-limit 20 $elf sh -c "$crowd"

# A server, and a client that joins its network.
server='trap "echo heard" USR1; trap "exit 9" TERM; echo page >/dev/shm/index.html
    httpd -p 80 -h /dev/shm; echo up; while :; do sleep 100 & wait; done'
gives 0 '*' "${run[@]}" --detach --name web --cpus 0.5 $elf sh -c "$server"
eventually up "${podman[@]}" logs web
fetch=(wget -qO- http://127.0.0.1/)
gives 0 page "${podman[@]}" run --rm --network container:web "${limits[@]}" $elf "${fetch[@]}"
gives 1 '' "${run[@]}" --rm $elf "${fetch[@]}"
gives 1 '' busybox "${fetch[@]}"

gives 3 'ann /tmp word httpd' "${podman[@]}" exec --user ann --workdir /tmp --env A=word web \
    sh -c 'echo $(whoami) $PWD $A $(ps -o comm | grep httpd); exit 3'
gives 127 '' "${podman[@]}" exec web absent
gives 0 sized on_terminal "${podman[@]}" exec -it web sh -c "$size"
gives 125 '' "${podman[@]}" cp volume/in web:/run/copied
gives 0 "PID*1*2*" "${podman[@]}" top web pid
gives 0 '*' "${podman[@]}" pause web
gives 0 '*"paused"*' "$1" list --format json
gives 0 '*' "${podman[@]}" unpause web
gives 0 '*' "${podman[@]}" kill --signal USR1 web
eventually $'up\nheard' "${podman[@]}" logs web
gives 0 '*' "${podman[@]}" stop --time 100 web
gives 0 9 "${podman[@]}" wait web
gives 0 '*' "${podman[@]}" start web
gives 0 '*' "${podman[@]}" kill web
gives 0 137 "${podman[@]}" wait web
gives 0 '*' "${podman[@]}" start web
gives 0 '*' "${podman[@]}" update --memory 64m web
gives 137 '' "${podman[@]}" exec web sh -c "$hog"
gives 0 '*' "${podman[@]}" rm --force web

eventually '' "$1" list --quiet
gives 0 '' find /sys/fs/cgroup -name 'libpod-*'

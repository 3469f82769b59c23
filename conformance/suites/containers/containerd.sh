#!/bin/bash
# containerd.sh RUNTIME
# shellcheck disable=SC2016 source-path=SCRIPTDIR
here=$(dirname "$0")
source "$here/checks.sh"

sed "s|/usr/local/bin/clathra-oci|$1|" "$here/containerd.toml" - >config.toml <<END
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "$PWD/cni"
END
export CONTAINERD_ADDRESS=$PWD/socket CONTAINERD_SNAPSHOTTER=native
containerd --config config.toml --root "$PWD/root" --state "$PWD/state" \
    --address "$CONTAINERD_ADDRESS" 2>log &
daemon=$!
trap 'kill $daemon' EXIT
eventually '*Server*' ctr version

run=(ctr run --runc-binary "$1")
elf=localhost/elf:1 wasm=localhost/wasm:1
ctr images import "$here/elf.tar"
ctr images import "$here/wasm.tar"

gives 0 '*-clathra /root' "${run[@]}" --rm --seccomp $elf a sh -c 'echo $(uname -r) $HOME'
gives 0 $'near\nfar' "${run[@]}" --rm --seccomp $wasm b
gives 2 '' "${run[@]}" --rm $wasm c /app/show.wasm absent /absent
gives 42 '' "${run[@]}" --rm $elf d sh -c 'exit 42'
gives 1 '' "${run[@]}" --rm $elf e absent
cp errors said
gives 0 '*executable file not found*' cat said
size='until [ "$(stty size 2>&1)" = "11 77" ]; do sleep 0.1; done; echo sized >/dev/tty'
gives 0 sized on_terminal "${run[@]}" --rm --tty $elf f sh -c "$size"

mkdir volume
echo given >volume/in
volume=type=bind,src=$PWD/volume,dst=/data,options=rbind
gives 0 '' "${run[@]}" --rm --mount "$volume:rw" $elf g cp /data/in /data/out
gives 0 given cat volume/out
gives 1 '' "${run[@]}" --rm --mount "$volume:ro" $elf h rm /data/in

hog='head -c 200000000 /dev/zero | tail >/dev/null'
gives 137 '' "${run[@]}" --rm --memory-limit $((64 << 20)) $elf i sh -c "$hog"

idle='trap "exit 9" TERM; echo kept >/run/note; while :; do sleep 100 & wait; done'
"${run[@]}" $elf idle sh -c "$idle" &
client=$!
eventually '*RUNNING*' ctr tasks list
eventually kept ctr tasks exec --exec-id a idle cat /run/note
gives 3 '' ctr tasks exec --exec-id b idle sh -c 'exit 3'
gives 0 sized on_terminal ctr tasks exec --tty --exec-id c idle sh -c "$size"
gives 0 'PID*' ctr tasks ps idle
gives 0 '*memory*' ctr tasks metrics idle
gives 0 '' ctr tasks pause idle
gives 0 '' ctr tasks resume idle
gives 0 '' ctr tasks kill idle
wait $client || status=$?
gives 0 9 echo "${status-0}"

gives 0 '' "${run[@]}" --detach $elf doomed
gives 0 '' ctr tasks kill --signal KILL --all doomed
eventually '*STOPPED*' ctr tasks list
gives 0 '' ctr tasks delete doomed
cp errors said
gives 0 '*exit code 137*' cat said
gives 0 '' "$1" --root /run/containerd/runc/default list --quiet
gives 0 '' find /sys/fs/cgroup -type d -path '*/default/*'

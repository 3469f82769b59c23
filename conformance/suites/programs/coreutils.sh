#!/bin/bash
# The file and text utilities, with find and tar.
set -euo pipefail

mkdir -p tree/a/b tree/empty
seq 200000 >tree/a/numbers
printf 'text\n' >'tree/a/b/naïve name'
ln tree/a/numbers tree/hard
ln -s a/b tree/soft
truncate -s 3M tree/sparse
mkfifo tree/fifo
chmod 640 tree/hard
chmod 1750 tree/empty
find tree -exec touch -h -d '2020-02-03 04:05:06' {} +

describe() {
    find "$1" -mindepth 1 \( -type d -printf '%P %M %T@\n' -o -printf '%P %M %n %s %T@ %l\n' \) | sort
}
describe tree
cp -a tree copy
describe copy
mkdir unpacked
tar -cz tree | tar -xzp -C unpacked
describe unpacked/tree
mv copy/a copy/empty/moved
install -D -m 755 tree/hard copy/bin/installed
stat -c '%n %a %s %F %u' copy/bin/installed copy/empty/moved/numbers
realpath --relative-to=. tree/soft/..
ls -RF copy

sort -r -S 200K -T . --parallel=2 tree/hard | md5sum
split -n l/3 tree/hard part
wc -l part*
cat part* | cmp - tree/hard
tac tree/hard | tail -n 2
dd if=tree/hard bs=7 skip=1000 count=2 status=none | od -c
dd if=/dev/zero of=tree/hard bs=1 seek=2 count=1 conv=notrunc status=none
head -c 6 tree/a/numbers | base64
head -c 1000 /dev/urandom | tee /dev/null | wc -c
seq 20 | xargs -P 4 -n 1 expr 2 '*' | sort -n | paste -s

timeout 0.05 sleep 100 || echo "timeout $?"
env -i A=1 nice printenv
id -u
date -d @1000000000
rmdir tree || true
mkdir tree || true
cat tree || true
ln tree link || true
echo lost | cat >/dev/full || true
rm -r tree copy unpacked part*
ls -A

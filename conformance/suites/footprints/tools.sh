#!/bin/bash
# Real work for programs of many kinds.
set -euo pipefail

mkdir -p tree/inner
seq 100000 >tree/numbers
sort --parallel=2 -S 1M -r tree/numbers -o tree/inner/sorted
ln -s numbers tree/link
cp -a tree copy
sed -i 's/^7/seven/' copy/numbers
diff -ru tree copy >changes || true
grep -rc seven copy
mawk '{ sum += $1 } END { print sum }' tree/numbers
find copy -type f -newer tree/link -exec sha256sum {} +
ls -lR copy
echo 'scale = 200; 4 * a(1)' | bc -l

tar -cf tree.tar tree
gzip -k tree.tar
bzip2 -k tree.tar
xz -k -T2 -1 tree.tar
zstd -q -T2 tree.tar
file tree.tar*
mkdir unpacked
tar -xpzf tree.tar.gz -C unpacked

sqlite3 store.db 'pragma journal_mode = wal; create table t (n);' '.import tree/numbers t' vacuum
sqlite3 -json store.db 'select count(*) as n from t' | jq '.[0].n'
openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key.pem -out certificate.pem
ssh-keygen -q -t ed25519 -N '' -f identity
/usr/sbin/mke2fs -q -t ext4 -d tree disk.img 8M
/usr/sbin/e2fsck -fn disk.img
timeout 0.1 sleep 10 || true
flock changes ps -ef
rm -r copy unpacked

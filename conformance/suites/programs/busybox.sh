#!/bin/bash
# A static program, whose shell runs its applets by executing itself.
set -eu

if readelf --program-headers /bin/busybox | grep -q INTERP; then
    echo "/bin/busybox is not static: install busybox-static"
    exit 1
fi
mkdir bin
/bin/busybox --install -s bin
PATH=$PWD/bin ash -eu <<'END'
mkdir -p tree/sub
seq 20000 | awk '$1 % 7 == 0 { print $1 * $1 }' >tree/sub/squares
ln -s sub/squares tree/link
tar -cf - tree | bzip2 >tree.tar.bz2
rm -r tree
bunzip2 <tree.tar.bz2 | tar -xf -
find tree | sort | xargs stat -c '%n %F %a'
sed -i 's/9/n/g' tree/sub/squares
sort -r tree/link | sha1sum
trap 'echo trapped' USR2
kill -USR2 $$
(exit 3) &
wait $! || echo "job $?"
yes | head -n 2
cat missing || echo "cat $?"
END

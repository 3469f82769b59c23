#!/bin/bash
# Python is moved five times while its threads and a pool of processes work, and gets the native answer.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

cat >work.py <<'END'
import concurrent.futures as futures, hashlib, os, pathlib, sqlite3, sys

def stretch(number):
    return hashlib.pbkdf2_hmac("sha256", bytes([number]), b"salt", 2000).hex()

base = sqlite3.connect(":memory:")
base.execute("create table keys (number primary key, key)")
with futures.ProcessPoolExecutor(2) as pool, futures.ThreadPoolExecutor(4) as threads:
    while True:
        keys = threads.map(lambda number: (number, pool.submit(stretch, number).result()), range(64))
        for row in keys:
            base.execute("insert or ignore into keys values (?, ?)", row)
            assert base.execute("select * from keys where number = ?", row[:1]).fetchone() == row
        pathlib.Path("busy").touch()
        if os.path.exists("enough"):
            break
print(hashlib.sha256(repr(base.execute("select * from keys").fetchall()).encode()).hexdigest())
END

"$clathra" run --name work --rw . python3 work.py &
server=$!
for _ in 1 2 3 4 5; do
    eventually rm busy
    "$clathra" checkpoint work -o image
    ends 137
    rm -f busy
    "$clathra" restore --accept-policy --name work image >answer &
    server=$!
done
touch enough
ends 0
prints "$(python3 work.py)" cat answer

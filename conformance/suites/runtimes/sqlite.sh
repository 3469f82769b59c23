#!/bin/bash
# Writers in several processes lose no row, with a rollback journal or with a write-ahead log.
set -eu

for mode in delete wal; do
    sqlite3 "$mode.db" "pragma journal_mode = $mode; create table numbers (n)"
    for _ in 1 2 3 4; do
        seq 50 | sed 's/.*/insert into numbers values (&);/' |
            sqlite3 -cmd '.timeout 60000' "$mode.db" &
    done
    wait
    sqlite3 "$mode.db" 'vacuum; select count(*), sum(n) from numbers; pragma integrity_check'
done

#!/bin/bash
# ledger.sh MODE: four processes move money between accounts at once, under that journal mode.
set -eu

sql() {
    sqlite3 -bail -cmd '.timeout 60000' -cmd '.output /dev/null' -cmd 'PRAGMA mmap_size = 1000000' \
        -cmd '.output' ledger.db "$@"
}

transfers() {
    for number in {1..50}; do
        echo "BEGIN IMMEDIATE;
            UPDATE account SET balance = balance - $number WHERE id = $1;
            UPDATE account SET balance = balance + $number WHERE id = $number * 97 + $1;
            COMMIT;"
    done
}

sql "PRAGMA journal_mode = $1;
    CREATE TABLE account (id INTEGER PRIMARY KEY, owner TEXT, balance INTEGER);
    INSERT INTO account SELECT value, printf('customer-%0200d', value), 1000
        FROM generate_series(1, 20000);
    CREATE INDEX by_balance ON account (balance);"

tellers=()
for teller in 1 2 3 4; do
    transfers "$teller" | sql &
    tellers+=($!)
done
for teller in "${tellers[@]}"; do
    wait "$teller"
done

# A writer that is killed leaves a journal for the next reader to deal with.
{
    sql 'PRAGMA cache_size = 10; BEGIN; UPDATE account SET balance = 0;' ".shell kill -9 \$PPID" || true
} 2>/dev/null
sql 'DELETE FROM account WHERE id > 15000; VACUUM;'

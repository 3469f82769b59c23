#!/bin/bash
# PostgreSQL makes a cluster, runs pgbench, and recovers what it committed after a crash.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

export PGHOST=127.0.0.1 PGPORT=$port PGUSER=postgres PGPASSWORD=$SRANDOM
query() { psql --no-align --tuples-only --quiet --command "$1"; }

start query 'select 1'
pgbench --initialize --quiet
pgbench --client=8 --jobs=2 --transactions=100
prints 100000 query 'set max_parallel_workers_per_gather = 2; set parallel_setup_cost = 0;
    select count(*) from pgbench_accounts where filler is not null'
stop KILL 137

rm data/cluster/postmaster.pid
start query 'select 1'
prints 800 query 'select count(*) from pgbench_history'
prints t query 'select sum(abalance) = (select sum(delta) from pgbench_history) from pgbench_accounts'
stop INT 0

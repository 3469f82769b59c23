#!/usr/bin/env python3
"""Runs WALI's ready-built bash, lua, sqlite3 and memcached under Clathra.

DIRECTORY is examples/precompiled in a copy of arjunr2/WALI. $CLATHRA names the binary; the default
is `clathra` on the PATH.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

from stage import NOBODY, Failure, Runner, expect_same, make_stage

BUILDS = ["bash/bash.wasm", "lua/lua.wasm", "sqlite/sqlite3.wasm", "memcached.wasm"]

BASH = """
echo lattice | tr a-z A-Z | lua.wasm -e 'print(io.read():reverse())' | cat
sh -c 'exit 3' & wait $!; echo status $?
trap 'echo left' EXIT; f() { return 4; }; eval f; echo $(echo $?); exit 0
"""
LUA = """
local t = {} for i = 1, 1e5 do t[i] = i * i end
print(#t, t[#t], select(2, pcall(error, os.getenv('WORD'))))
"""
SQL = """
pragma journal_mode = wal;
create table t as with recursive c(n) as (select 1 union all select n + 1 from c where n < 1000)
    select n from c;
select sum(n) from t;
"""
# The port is private to the sandbox, and the client is the host's bash.
MEMCACHED = r"""
memcached.wasm -l 127.0.0.1 -p 11211 -t 2 >/dev/null &
until { exec 3<>/dev/tcp/127.0.0.1/11211; } 2>/dev/null; do kill -0 $! || exit; sleep 0.2; done
printf 'set key 0 0 5\r\nvalue\r\nget key\r\nquit\r\n' >&3
tr -d '\r' <&3
kill $! && wait
"""

# Each case's command, and what it must print.
CASES = {
    "bash": (
        ["sh", "-c", 'echo "$0" >script; bash.wasm script', BASH],
        "ECITTAL\nstatus 3\n4\nleft\n",
    ),
    "lua": (["lua.wasm", "-e", LUA], "100000\t10000000000\tlattice\n"),
    "sqlite3": (["sh", "-c", 'echo "$0" | sqlite3.wasm test.db', SQL], "wal\n500500\n"),
    "memcached": (["bash", "-c", MEMCACHED], "STORED\nVALUE key 0 5\nvalue\nEND\n"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    directory = parser.parse_args().directory

    failed = 0
    with make_stage() as stage:
        for build in BUILDS:
            if not (directory / build).is_file():
                parser.error(f"{directory} holds no {build}")
            shutil.copyfile(directory / build, stage.guests / Path(build).name).chmod(0o755)
        runner = Runner(stage, os.getuid() or NOBODY, is_isolated=True)
        policy = ["--env", f"PATH={stage.guests}:/usr/bin", "--env", "WORD=lattice"]
        for name, (command, expected) in CASES.items():
            try:
                expect_same(expected, runner.in_sandbox(command, policy))
            except Failure as failure:
                failed += 1
                print(f"FAIL {name}: {failure}", flush=True)
    print(f"{len(CASES) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Runs the Linux Test Project's `syscalls` entries under Clathra, each in a sandbox of its own.

DIRECTORY is a built LTP that any user can read, with runtest/syscalls and testcases/bin. The run
fails if an entry of ltp-passing.txt does not pass, or if any entry hangs or crashes. $CLATHRA names
the binary; the default is `clathra` on the PATH.
"""

import argparse
import enum
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stage import SOURCES, isolated, make_stage

PASSING = SOURCES / "ltp-passing.txt"
LTP_SKIPPED = 32
CLATHRA_FAILED = 125
ENVIRONMENT = {
    "LTPROOT": "/ltp",
    "PATH": "/ltp/testcases/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "TMPDIR": "/tmp",
    "KCONFIG_SKIP_CHECK": "1",
    # Shortens the entries that hunt for a race until their time is up.
    "LTP_RUNTIME_MUL": "0.2",
}


class Result(enum.Enum):
    PASS = "pass"
    SKIP = "skip"
    FAIL = "fail"
    HANG = "hang"
    CRASH = "crash"


def read_entries(directory: Path) -> dict[str, str]:
    """Each entry's name, with its shell command."""
    lines = (directory / "runtest/syscalls").read_text().splitlines()
    entries = (line.split(maxsplit=1) for line in lines if line.strip() and line[0] != "#")
    return {name: command for name, command in entries}


def classify(status: int, log: bytes) -> Result:
    if status < 0 or status == CLATHRA_FAILED:
        return Result.CRASH
    if b"Test timeouted" in log:
        return Result.HANG
    if status == 0 and b"TPASS" in log:
        return Result.PASS
    return Result.SKIP if status in (0, LTP_SKIPPED) else Result.FAIL


@dataclass(frozen=True)
class Ltp:
    clathra: Path
    directory: Path
    logs: Path
    time_limit: float

    def run(self, name: str, command: str) -> Result:
        log = self.logs / f"{name}.log"
        program = command.split()[0]
        if not (self.directory / "testcases/bin" / program).exists():
            log.write_text(f"{program} is not built\n")
            return Result.SKIP

        words = [*isolated(), str(self.clathra), "run", "--user", "0", "--cwd", "/tmp"]
        words += ["--ro", f"{self.directory}::/ltp"]
        for variable, value in ENVIRONMENT.items():
            words += ["--env", f"{variable}={value}"]
        with log.open("wb") as output:
            try:
                finished = subprocess.run(
                    [*words, "/bin/sh", "-c", command],
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=self.time_limit,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                return Result.HANG
        return classify(finished.returncode, log.read_bytes())


def check_against_list(results: Mapping[str, Result], update: bool) -> bool:
    """Compares the entries that ran with the list, or rewrites that part of it."""
    listed = set(PASSING.read_text().split())
    passing = {name for name, result in results.items() if result is Result.PASS}
    lost = (listed & results.keys()) - passing
    for title, names in ("newly passing", passing - listed), ("no longer passing", lost):
        if names:
            print(f"{title}: {' '.join(sorted(names))}")
    if update:
        PASSING.write_text("".join(f"{name}\n" for name in sorted((listed - lost) | passing)))
    return update or not lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, metavar="PATTERN")
    parser.add_argument("--jobs", type=int, default=8, help="entries to run at once (8)")
    parser.add_argument("--time-limit", type=float, default=120, help="seconds for each (120)")
    parser.add_argument("--logs", type=Path, help="where logs go (a new temporary directory)")
    parser.add_argument("--update", action="store_true", help=f"rewrite {PASSING.name}")
    options = parser.parse_args()

    try:
        entries = read_entries(options.directory)
    except OSError as error:
        parser.error(str(error))
    entries = {name: command for name, command in entries.items() if options.pattern.search(name)}
    if not entries:
        parser.error("no entry matches the pattern")
    logs = options.logs or Path(tempfile.mkdtemp(prefix="ltp-logs-"))
    logs.mkdir(parents=True, exist_ok=True)

    results = {}
    with make_stage() as stage, ThreadPoolExecutor(options.jobs) as pool:
        ltp = Ltp(stage.clathra, options.directory.resolve(), logs, options.time_limit)
        for name, result in zip(entries, pool.map(ltp.run, entries, entries.values()), strict=True):
            results[name] = result
            print(f"{result.value:5} {name}", flush=True)

    as_listed = check_against_list(results, options.update)
    counts = Counter(results.values())
    broken = counts[Result.HANG] + counts[Result.CRASH]
    print(", ".join(f"{counts[result]} {result.value}" for result in Result), f"(logs in {logs})")
    print(f"{counts[Result.PASS]} passed, {counts[Result.FAIL] + broken} failed")
    return 0 if as_listed and not broken else 1


if __name__ == "__main__":
    sys.exit(main())

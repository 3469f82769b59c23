"""The tests of the packages in Go's standard library that lean hardest on the kernel."""

import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from outcomes import POLICY, TIME_LIMIT_SECONDS, Outcome, Outcomes, Verdict, compare
from stage import Failure, Runner, Stage, Suite

PACKAGES = ["net", "os", "os/exec", "os/signal"]
VERDICTS = {"PASS": Verdict.PASSED, "SKIP": Verdict.SKIPPED, "FAIL": Verdict.FAILED}
# Such as `=== RUN   TestA` or `    --- SKIP: TestA/b (0.00s)`.
EVENT = re.compile(r"^(===| *---) (\w+):? +(\S*).*\n", re.MULTILINE)
SUMMARY = re.compile(r"^(PASS|FAIL)$", re.MULTILINE)


def binary(stage: Stage, package: str) -> Path:
    return stage.guests / f"{package.replace('/', '-')}.test"


def go_root() -> Path:
    return Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip())


def prepare(stage: Stage) -> None:
    for package in PACKAGES:
        command = ["go", "test", "-c", "-o", str(binary(stage, package)), package]
        subprocess.run(command, cwd=stage.root, check=True)


def parse(output: str) -> Outcomes:
    if not SUMMARY.search(output):
        raise Failure(f"{output}the tests did not come to an end")
    verdicts = {}
    said: defaultdict[str, str] = defaultdict(str)
    _, *parts = EVENT.split(output)
    events = zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True)
    # A test may quote a child's run of another, further indented. The real verdict must come last.
    for _, event, name, text in sorted(events, key=lambda it: len(it[0]), reverse=True):
        said[name] += text
        if event in VERDICTS:
            verdicts[name] = VERDICTS[event]
    return {name: Outcome(verdict, said[name]) for name, verdict in verdicts.items()}


def compare_package(package: str, runner: Runner) -> str:
    root = go_root()
    # As under `go test`, the tests start among their sources, can run `go`, and lead no session.
    script = 'cd "$1/src/$2" && PATH=$1/bin:$PATH && shift 2 && "$@"; exit'
    command: list[str | Path] = ["sh", "-c", script, "sh", root, package]
    # `-short` keeps them off the network.
    command += [binary(runner.stage, package), "-test.short", "-test.v"]
    runner = replace(runner, check=False, time_limit_seconds=TIME_LIMIT_SECONDS)
    native = parse(runner.natively(command))
    sandboxed = parse(runner.in_sandbox(command, [*POLICY, "--ro", root]))
    return compare("golang", native, sandboxed)


SUITE = Suite(
    name="golang",
    needs={"/sbin/ip": "iproute2", "go": "golang-go"},
    prepare=prepare,
    cases={package: partial(compare_package, package) for package in PACKAGES},
    quick=False,
    isolated=True,
)

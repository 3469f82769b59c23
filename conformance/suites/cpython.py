"""The modules of CPython's regression tests that lean hardest on the kernel."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from outcomes import POLICY, TIME_LIMIT_SECONDS, Outcome, Outcomes, Verdict, compare
from stage import SOURCES, Command, Runner, Stage, Suite

MODULES = [
    "test_asyncio",
    "test_epoll",
    "test_fcntl",
    "test_mmap",
    "test_multiprocessing_fork",
    "test_os",
    "test_posix",
    "test_pty",
    "test_signal",
    "test_socket",
    "test_subprocess",
    "test_threading",
]
GUEST = "cpython_guest.py"


def prepare(stage: Stage) -> None:
    shutil.copy(SOURCES / GUEST, stage.guests)


def run_module(module: str, runner: Runner, run: Callable[[Command], str]) -> Outcomes:
    report = runner.work / "report"
    run(["/usr/bin/python3", runner.stage.guests / GUEST, report, f"test.{module}"])
    lines = map(json.loads, report.read_text().splitlines())
    return {name: Outcome(Verdict[verdict], detail) for name, verdict, detail in lines}


def compare_module(module: str, runner: Runner) -> str:
    runner = replace(runner, time_limit_seconds=TIME_LIMIT_SECONDS)
    native = run_module(module, runner, runner.natively)
    sandboxed = run_module(module, runner, partial(runner.in_sandbox, policy=POLICY))
    return compare("cpython", native, sandboxed)


SUITE = Suite(
    name="cpython",
    needs={
        "/sbin/ip": "iproute2",
        "/usr/lib/python3.11/test/test_os.py": "libpython3.11-testsuite",
    },
    prepare=prepare,
    cases={module: partial(compare_module, module) for module in MODULES},
    quick=False,
    isolated=True,
)

"""Debian's own programs. Each script in programs/ must print the same under Clathra as on Linux."""

import os
import shutil
import subprocess
from functools import partial

from stage import SOURCES, Runner, Stage, Suite, expect_same

SCRIPTS = SOURCES / "programs"


def prepare(stage: Stage) -> None:
    directory = shutil.copytree(SCRIPTS, stage.guests / "programs")
    build = partial(subprocess.run, cwd=directory, check=True)
    build(["musl-gcc", "-O2", "libc.c", "-o", "musl-dynamic"])
    build(["musl-gcc", "-O2", "-static", "libc.c", "-o", "musl-static"])
    build(["go", "build", "-o", "go-runtime", "runtime.go"], env={**os.environ, "CGO_ENABLED": "0"})


def compare(script: str, runner: Runner) -> None:
    command = ["bash", str(runner.stage.guests / "programs" / script)]
    expect_same(runner.natively(command), runner.in_sandbox(command))


SUITE = Suite(
    name="programs",
    needs={
        "/bin/busybox": "busybox-static",
        "/usr/bin/gcc": "build-essential",
        "/usr/bin/git": "git",
        "/usr/bin/make": "make",
        "/usr/bin/perldoc": "perl",
        "/usr/bin/python3": "python3",
        "go": "golang-go",
        "musl-gcc": "musl-tools",
    },
    prepare=prepare,
    cases={path.stem: partial(compare, path.name) for path in sorted(SCRIPTS.glob("*.sh"))},
    quick=True,
)

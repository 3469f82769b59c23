"""The static binary of `just dist`: each kind of guest, a bare host, and systemd's tools.

Each case is a function of deployment.sh, which fails or prints nothing.
"""

import os
import shutil
import subprocess
from functools import partial

from stage import SOURCES, Failure, Runner, Stage, Suite

ROOT = SOURCES.parent.parent
CASES = ["tree", "guests", "host_names", "bare_host", "units", "activation", "hardening"]


def prepare(stage: Stage) -> None:
    dist = stage.guests / "dist"
    if ready := os.environ.get("CLATHRA_DIST"):
        shutil.copytree(ready, dist, symlinks=True)
    else:
        subprocess.run([ROOT / "runtime/dist.sh", dist], check=True, stdout=subprocess.DEVNULL)
    shutil.copy(SOURCES / "deployment.sh", stage.guests)
    for name in "service", "servers/component":
        shutil.copytree(ROOT / "examples" / name, stage.guests / "examples" / name)
    shutil.copy(ROOT / "examples/hello.wat", stage.guests / "examples")


def check(case: str, runner: Runner) -> None:
    if output := runner.natively(["bash", runner.stage.guests / "deployment.sh", case]):
        raise Failure(output)


SUITE = Suite(
    name="deployment",
    needs={
        "/sbin/ip": "iproute2",
        "/usr/bin/bwrap": "bubblewrap",
        "/usr/bin/curl": "curl",
        "/usr/bin/pgrep": "procps",
        "/usr/bin/python3": "python3",
        "/usr/bin/strace": "strace",
        "/usr/bin/systemd-analyze": "systemd",
    },
    prepare=prepare,
    cases={case: partial(check, case) for case in CASES},
    quick=True,
    isolated=True,
)

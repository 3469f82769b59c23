"""Real programs go on from checkpoints, with nothing lost.

A case is a script in checkpoints/, which starts in an empty directory.
"""

import shutil
from functools import partial

import servers
from stage import SOURCES, Runner, Stage, Suite


def prepare(stage: Stage) -> None:
    servers.prepare(stage)
    shutil.copytree(SOURCES / "checkpoints", stage.guests / "checkpoints")


def drive(name: str, runner: Runner) -> None:
    script = runner.stage.guests / f"checkpoints/{name}.sh"
    runner.natively(["bash", script, runner.stage.clathra, "6379"])


SUITE = Suite(
    name="checkpoints",
    needs={**servers.LIGHT.needs, "/usr/bin/python3": "python3", "/sbin/ip": "iproute2"},
    prepare=prepare,
    cases={name: partial(drive, name) for name in ["redis", "python"]},
    quick=True,
    isolated=True,
)

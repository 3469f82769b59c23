"""Learns manifests for real programs. Each must run its program, and refuse a file it did not use.

A case is a script in learning/, which starts in an empty directory.
"""

import shutil
from functools import partial

import servers
from stage import SOURCES, Runner, Stage, Suite


def prepare(stage: Stage) -> None:
    servers.prepare(stage)
    shutil.copytree(SOURCES / "learning", stage.guests / "learning")


def drive(name: str, runner: Runner) -> None:
    script = runner.stage.guests / f"learning/{name}.sh"
    runner.natively(["bash", script, runner.stage.clathra, servers.free_port()])


SUITE = Suite(
    name="learning",
    needs={**servers.LIGHT.needs, "/usr/bin/python3": "python3"},
    prepare=prepare,
    cases={name: partial(drive, name) for name in ["nginx", "redis", "python"]},
    quick=True,
)

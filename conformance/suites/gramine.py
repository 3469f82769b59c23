#!/usr/bin/env python3
"""Converts Gramine's own templates for Redis, nginx, Python and bash, and runs Debian's programs.

Each case is a script in gramine/. It runs in a copy of the example's directory, as an ordinary
user, with no network but loopback. $CLATHRA names the binary.
"""

import argparse
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import servers
from run import run_suite
from stage import NOBODY, SOURCES, Runner, Stage, Suite, make_stage

# The port that each example's server is to take.
PORTS = {"redis": 6379, "nginx": 8002, "python": 8005, "bash": 0}


def prepare(stage: Stage) -> None:
    servers.prepare(stage)
    shutil.copytree(SOURCES / "gramine", stage.guests / "gramine")


def drive(example: Path, runner: Runner) -> None:
    script = runner.stage.guests / f"gramine/{example.name}.sh"
    runner.natively(["bash", script, runner.stage.clathra, str(PORTS[example.name])], example)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a checkout of Gramine")
    examples = parser.parse_args().directory / "CI-Examples"
    if not all((examples / name).is_dir() for name in PORTS):
        parser.error(f"{examples} lacks one of: {', '.join(PORTS)}")

    suite = Suite(
        name="gramine",
        needs={**servers.LIGHT.needs, "/usr/bin/openssl": "openssl", "/usr/bin/python3": "python3"},
        prepare=prepare,
        cases={name: partial(drive, examples / name) for name in PORTS},
        quick=False,
        isolated=True,
    )
    with make_stage() as stage:
        return 0 if run_suite(suite, list(PORTS), stage, [os.getuid() or NOBODY]) else 1


if __name__ == "__main__":
    sys.exit(main())

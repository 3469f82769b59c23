"""The programs of examples/posix/, built with `clathra cc`."""

import shutil
import subprocess

from stage import SOURCES, Runner, Stage, Suite, expect_same

EXAMPLES = SOURCES.parents[1] / "examples"


def prepare(stage: Stage) -> None:
    for name in "shell", "server":
        source, output = EXAMPLES / f"posix/{name}.c", stage.guests / f"{name}.wasm"
        options = ["-O2", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([stage.clathra, "cc", *options, source, "-o", output], check=True)
    shutil.copyfile(EXAMPLES / "shout/upper.wat", stage.guests / "upper.wat")


def shell(runner: Runner) -> None:
    guests = runner.stage.guests
    lines = [f"cp {guests}/upper.wat upper", "+x upper", "echo lattice | ./upper | tr T t"]
    expect_same("LAttICE\n", runner.in_sandbox([guests / "shell.wasm", *lines]))


def server(runner: Runner) -> None:
    output = runner.in_sandbox([runner.stage.guests / "server.wasm"])
    expect_same("FIRST CLIENT\nSECOND CLIENT\nstopped\n", output)


SUITE = Suite(
    name="posix",
    needs={
        "clang-22": "clang-22",
        "wasm-ld-22": "lld-22",
        "/usr/share/doc/libclang-rt-22-dev-wasm32/copyright": "libclang-rt-22-dev-wasm32",
        "curl": "curl",
        "make": "make",
    },
    prepare=prepare,
    cases={"shell": shell, "server": server},
    quick=True,
)

"""The programs of examples/posix/, built with stock clang and wasi-libc."""

import shutil
import subprocess

from stage import SOURCES, Runner, Stage, Suite, expect_same

EXAMPLES = SOURCES.parents[1] / "examples"


def prepare(stage: Stage) -> None:
    for name in "shell", "server":
        sources = [EXAMPLES / "posix" / f"{part}.c" for part in (name, "posix")]
        options = ["--target=wasm32-wasi", "-O2", "-Wall", "-Wextra", "-Werror"]
        output = stage.guests / f"{name}.wasm"
        subprocess.run(["clang", *options, *sources, "-o", output], check=True)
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
        "clang": "clang",
        "wasm-ld": "lld",
        "/usr/lib/wasm32-wasi/libc.a": "wasi-libc",
        "/usr/share/doc/libclang-rt-dev-wasm32/copyright": "libclang-rt-dev-wasm32",
    },
    prepare=prepare,
    cases={"shell": shell, "server": server},
    quick=False,
)

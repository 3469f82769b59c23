"""The commands of examples/domains/README.md, with zlib from its crate and stock clang."""

import subprocess
from functools import partial
from pathlib import Path

from stage import SOURCES, Runner, Stage, Suite, expect_same

EXAMPLE = SOURCES.parents[1] / "examples/domains"


def transcripts() -> list[tuple[list[str], str]]:
    """The arguments of each command, and its output."""
    blocks = (EXAMPLE / "README.md").read_text().split("```")
    shown = "".join(it.removeprefix("console\n") for it in blocks if it.startswith("console\n"))
    parts = (text.partition("\n") for text in shown.split("$ clathra ")[1:])
    return [(command.split(), output) for command, _, output in parts]


def prepare(stage: Stage) -> None:
    subprocess.run([EXAMPLE / "build.sh", stage.guests / "domains"], check=True)


def replay(arguments: list[str], expected: str, runner: Runner) -> None:
    expect_same(expected, runner.clathra(arguments, runner.stage.guests / "domains"))


def name(manifest: str) -> str:
    return str(Path(manifest).with_suffix("")).removesuffix("/clathra").replace("/", "-")


SUITE = Suite(
    name="domains",
    needs={
        "clang": "clang",
        "wasm-ld": "lld",
        "/usr/lib/wasm32-wasi/libc.a": "wasi-libc",
        "/usr/share/doc/libclang-rt-dev-wasm32/copyright": "libclang-rt-dev-wasm32",
        "/sbin/ip": "iproute2",
    },
    prepare=prepare,
    cases={name(words[2]): partial(replay, words, output) for words, output in transcripts()},
    quick=False,
    isolated=True,
)

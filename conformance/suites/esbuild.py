"""esbuild bundles the project in bundle/. Its Linux build, run natively, gives the right answer."""

import subprocess
from functools import partial
from pathlib import Path

from stage import SOURCES, Runner, Stage, Suite, expect_same

VERSION = "0.27.2"
PROJECT = SOURCES / "bundle"
ARGUMENTS = ["src/main.ts", "--bundle", "--sourcemap", "--outdir=out", "--log-level=warning"]


def prepare(stage: Stage) -> None:
    packages = [f"@esbuild/{build}@{VERSION}" for build in ("linux-x64", "wasi-preview1")]
    options = ["--prefix", str(stage.guests), "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(["npm", "install", *options, *packages], check=True, stdout=subprocess.DEVNULL)


def installed(runner: Runner, path: str) -> Path:
    return runner.stage.guests / "node_modules/@esbuild" / path


def bundled(runner: Runner) -> str:
    paths = sorted(runner.work.glob("out/*"))
    return "".join(f"{path.name}:\n{path.read_text()}" for path in paths)


def compare(program: str, options: list[str], runner: Runner) -> None:
    native = runner.natively([installed(runner, "linux-x64/bin/esbuild"), *ARGUMENTS], PROJECT)
    native += bundled(runner)
    sandboxed = runner.clathra(["run", *options, installed(runner, program), *ARGUMENTS], PROJECT)
    expect_same(native, sandboxed + bundled(runner))


SUITE = Suite(
    name="esbuild",
    needs={"npm": "npm"},
    prepare=prepare,
    cases={
        # esbuild lists every directory above the project, so a WASI guest needs `/` preopened.
        "wasi": partial(compare, "wasi-preview1/esbuild.wasm", ["--dir", ".::/"]),
        "elf": partial(compare, "linux-x64/bin/esbuild", ["--rw", "."]),
    },
    quick=True,
)

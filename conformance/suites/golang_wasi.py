"""Go's tests of files and time, built for WASI preview 1. Stock Wasmtime gives the right answer."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

from golang import binary, go_root, parse
from outcomes import TIME_LIMIT_SECONDS, compare
from stage import SOURCES, Runner, Stage, Suite

PACKAGES = ["io/fs", "os", "path/filepath", "time"]
WASMTIME = "wasmtime==48.0.0"


def module(stage: Stage, package: str) -> Path:
    return binary(stage, package).with_suffix(".wasm")


def prepare(stage: Stage) -> None:
    environment = {**os.environ, "GOOS": "wasip1", "GOARCH": "wasm"}
    for package in PACKAGES:
        command = ["go", "test", "-c", "-o", str(module(stage, package)), package]
        subprocess.run(command, cwd=stage.root, env=environment, check=True)
    subprocess.run(["pip3", "install", "-q", "--target", stage.guests, WASMTIME], check=True)
    shutil.copy(SOURCES / "stock_wasmtime.py", stage.guests)


def compare_package(package: str, runner: Runner) -> str:
    # As under `go test`, the tests have `/` preopened, and start among their sources.
    variables = [f"PWD={go_root()}/src/{package}", f"TMPDIR={runner.work}"]
    command = [str(module(runner.stage, package)), "-test.short", "-test.v"]
    runner = replace(runner, check=False, time_limit_seconds=TIME_LIMIT_SECONDS)
    wasmtime = ["python3", str(runner.stage.guests / "stock_wasmtime.py")]
    stock = parse(runner.natively(["env", *variables, *wasmtime, *command]))
    options = ["--dir", "/", *(f"--env={variable}" for variable in variables)]
    sandboxed = parse(runner.clathra(["run", *options, *command]))
    return compare("golang-wasi", stock, sandboxed)


SUITE = Suite(
    name="golang-wasi",
    needs={"/sbin/ip": "iproute2", "go": "golang-go", "pip3": "python3-pip"},
    prepare=prepare,
    cases={package: partial(compare_package, package) for package in PACKAGES},
    quick=False,
    isolated=True,
)

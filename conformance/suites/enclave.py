"""Real programs in an enclave: a simulated one, or with CLATHRA_TEST_SGX=hardware a real one."""

import dataclasses
import os
import shutil
from functools import partial

import programs
import servers
from stage import SOURCES, Runner, Stage, Suite, expect_same

BACKEND = ["--backend", "sgx" if os.environ.get("CLATHRA_TEST_SGX") == "hardware" else "sgx-sim"]
NOTICE = "clathra: this is a simulation of SGX, and protects nothing\n"

PIPELINE = "x=1; (x=2; echo $x); seq 3000 | sort -r | tr -d 0 | tail -n 3 | paste -s; echo $x"
COMPILE = 'gcc -O2 "$0" -o primes && ./primes'


def prepare(stage: Stage) -> None:
    if not (stage.guests / "programs").exists():
        programs.prepare(stage)
    servers.prepare(stage)
    for example in "shout/upper.wat", "compile/primes.c":
        shutil.copy(SOURCES.parents[1] / "examples" / example, stage.guests)


def in_enclave(runner: Runner, command: list[str]) -> str:
    patient = dataclasses.replace(runner, time_limit_seconds=600)
    return patient.in_sandbox(command, BACKEND).removeprefix(NOTICE)


def compare(words: list[str], runner: Runner) -> None:
    """A word that starts with @ names a file among the guests."""
    command = [str(runner.stage.guests / word[1:]) if word[0] == "@" else word for word in words]
    expect_same(runner.natively(command), in_enclave(runner, command))


def wasm(runner: Runner) -> None:
    script = 'install "$0" upper && echo lattice | ./upper'
    command = ["sh", "-c", script, str(runner.stage.guests / "upper.wat")]
    expect_same("LATTICE\n", in_enclave(runner, command))


SUITE = Suite(
    name="enclave",
    needs={**programs.SUITE.needs, **servers.LIGHT.needs},
    prepare=prepare,
    cases={
        "pipeline": partial(compare, ["bash", "-c", PIPELINE]),
        "python": partial(compare, ["python3", "@programs/library.py"]),
        "gcc": partial(compare, ["sh", "-c", COMPILE, "@primes.c"]),
        "go": partial(compare, ["@programs/go-runtime"]),
        "wasm": wasm,
        "redis": partial(servers.drive, "redis", "redis", options=BACKEND),
        "nginx": partial(servers.drive, "nginx", "nginx", options=BACKEND),
    },
    quick=True,
)

"""Real programs, built from unpatched sources with `clathra cc`, and their own tests.

Each is also built for Linux. Both builds, and both runs of the tests, are in a sandbox. A test that
the Linux build passes must pass as wasm, unless exceptions.toml says why it cannot.
"""

import dataclasses
import functools
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import debian_source
import enclave
import outcomes
import posix_wasm
from outcomes import Outcome, Outcomes, Verdict
from stage import SOURCES, Runner, Stage, Suite, expect_same

PACKAGES = ["dash", "bash", "make-dfsg", "lua5.4", "sqlite3", "sed", "grep", "coreutils"]
COMPILERS = {"linux": "gcc", "wasm": "clathra cc"}
VERDICTS = {"PASS": Verdict.PASSED, "XFAIL": Verdict.PASSED, "SKIP": Verdict.SKIPPED}
TIME_LIMIT_SECONDS = 3600

PIPELINE = "for n in 3 1 2; do echo $n; done | { read a; read b; echo $(echo $b)$a; }"
MAKEFILE = """
all: left right; @echo $$BASH_VERSION | grep -c .; head -c 4 $(SHELL) | tail -c 3
left right: ; @touch $@.began; until [[ -e left.began && -e right.began ]]; do sleep 0.1; done
"""


def prepare(stage: Stage) -> None:
    debian_source.fetch(PACKAGES, stage.root / "sources")
    shutil.copytree(SOURCES / "ports", stage.guests / "ports")
    # Built once, and installed where `just dist` puts it.
    setup = subprocess.check_output([stage.clathra, "cc", "--setup"], text=True)
    library = Path(setup.strip())
    shutil.copytree(library, stage.library_directory / library.name, symlinks=True)


def in_tree(runner: Runner, tree: Path, command: list[str | Path]) -> str:
    patient = dataclasses.replace(runner, time_limit_seconds=TIME_LIMIT_SECONDS)
    policy: list[str | Path] = ["--rw", tree.parents[1], "--cwd", tree, *outcomes.POLICY]
    return patient.in_sandbox(command, policy)


@functools.cache
def built(runner: Runner, package: str, target: str) -> Path:
    tree = runner.stage.root / "builds" / target / package
    shutil.copytree(runner.stage.root / "sources" / package, tree, symlinks=True)
    runner.own_directory(tree)
    script = runner.stage.guests / "ports/build.sh"
    in_tree(runner, tree, ["env", f"CC={COMPILERS[target]}", "sh", script, package])
    return tree


def run_tests(runner: Runner, package: str, target: str) -> Outcomes:
    script = runner.stage.guests / "ports/test.sh"
    output = in_tree(runner, built(runner, package, target), ["sh", script, package])
    lines = re.findall(r"^(X?PASS|X?FAIL|SKIP|ERROR): (\S+)", output, re.MULTILINE)
    return {
        f"{package}/{name}": Outcome(VERDICTS.get(word, Verdict.FAILED)) for word, name in lines
    }


def compare(package: str, runner: Runner) -> str:
    linux, wasm = (run_tests(runner, package, target) for target in COMPILERS)
    return outcomes.compare("ports", linux, wasm)


def with_builds(runner: Runner, command: list[str | Path], *policy: str) -> str:
    return runner.in_sandbox(command, ["--ro", runner.stage.root / "builds", *policy])


def job_control(runner: Runner) -> None:
    script = runner.stage.guests / "ports/job_control.py"
    bash = built(runner, "bash", "wasm") / "bash"
    expect_same("done\n", with_builds(runner, ["python3", script, bash]))


def parallel_make(runner: Runner) -> None:
    make, bash = built(runner, "make-dfsg", "wasm") / "make", built(runner, "bash", "wasm") / "bash"
    command: list[str | Path] = [
        make,
        "-j2",
        f"SHELL={bash}",
        "-f",
        "/dev/null",
        "--eval",
        MAKEFILE,
    ]
    expect_same("1\nasm", with_builds(runner, command))


def dash_from_a_bundle(runner: Runner) -> None:
    dash = built(runner, "dash", "wasm") / "src/dash"
    manifest = f"""version = 1
        program.path = "/dash"
        mount = [{{ kind = "ro", path = "/dash", host = "{dash}" }}]"""
    script = (
        'echo "$1" >dash.toml && "$0" pack dash.toml -o dash.pack >&- && "$0" run dash.pack -c "$2"'
    )
    output = runner.natively(["sh", "-c", script, runner.stage.clathra, manifest, PIPELINE])
    expect_same("13\n", output)


def dash_in_an_enclave(runner: Runner) -> None:
    dash = built(runner, "dash", "wasm") / "src/dash"
    output = with_builds(runner, [dash, "-c", PIPELINE], *enclave.BACKEND)
    expect_same("13\n", output.removeprefix(enclave.NOTICE))


SUITE = Suite(
    name="ports",
    needs={
        **posix_wasm.SUITE.needs,
        "/sbin/ip": "iproute2",
        "/usr/include/tcl/tcl.h": "tcl-dev",
        "automake": "automake",
        "autopoint": "autopoint",
        "dpkg-source": "dpkg-dev",
        "pkg-config": "pkg-config",
        "yacc": "bison",
    },
    prepare=prepare,
    cases={
        **{package: partial(compare, package) for package in PACKAGES},
        "job-control": job_control,
        "parallel-make": parallel_make,
        "bundle": dash_from_a_bundle,
        "enclave": dash_in_an_enclave,
    },
    quick=False,
    isolated=True,
)

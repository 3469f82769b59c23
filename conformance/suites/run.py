#!/usr/bin/env python3
"""Runs real programs natively and under Clathra, and compares the results.

Missing Debian packages are installed first. Root runs each case as itself and as an ordinary
user. $CLATHRA names the binary; the default is `clathra` on the PATH.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Mapping

import attestation
import checkpoints
import containers
import cpython
import deployment
import domains
import edp
import enclave
import encrypted
import esbuild
import footprints
import golang
import golang_wasi
import learning
import ports
import posix_wasm
import programs
import servers
import yowasp
from stage import NOBODY, Failure, Runner, Stage, Suite, make_stage

SUITES = [
    programs.SUITE,
    footprints.SUITE,
    esbuild.SUITE,
    encrypted.SUITE,
    deployment.SUITE,
    servers.LIGHT,
    servers.HEAVY,
    learning.SUITE,
    checkpoints.SUITE,
    enclave.SUITE,
    posix_wasm.SUITE,
    domains.SUITE,
    attestation.SUITE,
    containers.SUITE,
    cpython.SUITE,
    golang.SUITE,
    edp.SUITE,
    golang_wasi.SUITE,
    yowasp.SUITE,
    ports.SUITE,
]


def as_root(*command: str, text: str | None = None) -> None:
    sudo = [] if os.getuid() == 0 else ["sudo"]
    subprocess.run([*sudo, *command], input=text, text=True, check=True)


@contextlib.contextmanager
def services_held_back() -> Iterator[None]:
    """Keeps packages from starting their servers, unless the machine has a policy of its own."""
    policy = "/usr/sbin/policy-rc.d"
    if os.path.lexists(policy):
        yield
        return
    as_root("install", "--mode=755", "/dev/stdin", policy, text="#!/bin/sh\nexit 101\n")
    try:
        yield
    finally:
        as_root("rm", policy)


def install(needs: Mapping[str, str]) -> None:
    absent = (name for name in needs if not shutil.which(name, os.F_OK))
    missing = sorted({needs[name] for name in absent})
    if missing:
        as_root("apt-get", "update", "-qq")
        with services_held_back():
            as_root("apt-get", "install", "-y", "--no-install-recommends", *missing)


def run_suite(suite: Suite, cases: list[str], stage: Stage, users: list[int]) -> bool:
    install(suite.needs)
    suite.prepare(stage)
    passed = failed = 0
    for case in cases:
        for user in [0] if suite.as_root else users[-1:] if suite.isolated else users:
            title = f"{suite.name}::{case} as user {user}"
            try:
                remark = suite.cases[case](Runner(stage, user, suite.isolated))
            except Failure as failure:
                failed += 1
                print(f"FAIL {title}\n{textwrap.indent(str(failure), '    ')}", flush=True)
            else:
                passed += 1
                print(f"ok   {title}: {remark}" if remark else f"ok   {title}", flush=True)
    print(f"{passed} passed, {failed} failed", flush=True)
    return failed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, help="for SUITE::CASE")
    parser.add_argument(
        "--quick", action="store_true", help="only the quick suites, and only as an ordinary user"
    )
    options = parser.parse_args()

    caller = os.getuid()
    users = [caller] if caller != 0 else [NOBODY] if options.quick else [caller, NOBODY]
    results = []
    with make_stage() as stage:
        for suite in SUITES:
            cases = [c for c in suite.cases if options.pattern.search(f"{suite.name}::{c}")]
            if cases and (suite.quick or not options.quick):
                results.append(run_suite(suite, cases, stage, users))
    if not results:
        parser.error("no case matches the pattern")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

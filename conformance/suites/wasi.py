#!/usr/bin/env python3
"""Runs the preview 1 modules of the WASI test suite under Clathra.

DIRECTORY is a copy of WebAssembly/wasi-testsuite with its modules built, as on the branch
prod/testsuite-base. $CLATHRA names the binary; the default is `clathra` on the PATH.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT_SECONDS = 60


def failure(module: Path, backend: str, scratch: Path) -> str | None:
    """Runs one module as the JSON file beside it says, and returns what went wrong."""
    description = module.with_suffix(".json")
    test = json.loads(description.read_text()) if description.exists() else {}

    command = [os.environ.get("CLATHRA", "clathra"), "run", "--backend", backend, "--clear-env"]
    if "root" in test:
        root = shutil.copytree(module.parent / test["root"], scratch / "root", symlinks=True)
        command += ["--dir", f"{root}::/"]
    for name, value in test.get("env", {}).items():
        command += ["--env", f"{name}={value}"]
    command += [str(module), *test.get("args", [])]

    try:
        result = subprocess.run(
            command,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"still running after {TIMEOUT_SECONDS} s"
    if result.returncode != test.get("exit_code", 0):
        return f"status {result.returncode}\n{result.stderr}"
    for stream, text in ("stdout", result.stdout), ("stderr", result.stderr):
        if text != test.get(stream, text):
            return f"{stream} is {text!r}, not {test[stream]!r}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--backend", default="linux")
    arguments = parser.parse_args()
    directory = arguments.directory
    modules = sorted(directory.resolve().glob("tests/*/testsuite/wasm32-wasip1/*.wasm"))
    if not modules:
        parser.error(f"{directory} holds no tests/*/testsuite/wasm32-wasip1/*.wasm")

    failed = 0
    for module in modules:
        with tempfile.TemporaryDirectory() as scratch:
            reason = failure(module, arguments.backend, Path(scratch))
        if reason is not None:
            failed += 1
            print(f"FAIL {module.parents[2].name}/{module.stem}: {reason}", flush=True)
    print(f"{len(modules) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

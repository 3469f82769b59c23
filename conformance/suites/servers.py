"""Debian's servers, databases and language runtimes, driven by real clients.

A script in servers/ starts an example of the same name from its manifest, and talks to it from the
host. A script in runtimes/ must print the same under Clathra as on Linux.
"""

import re
import shutil
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from stage import SOURCES, Runner, Stage, Suite, expect_same

EXAMPLES = SOURCES.parent.parent / "examples/servers"
EXAMPLE_PORTS = re.compile(r"\b(5432|6379|8080|11211)\b")
REMARK = re.compile(r"^remark: (.*)", re.MULTILINE)

Case = Callable[[Runner], str | None]


def prepare(stage: Stage) -> None:
    for directory in "servers", "runtimes":
        shutil.copytree(SOURCES / directory, stage.guests / directory, dirs_exist_ok=True)


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def drive(script: str, example: str, runner: Runner, options: Sequence[str] = ()) -> str:
    """Runs the script in a copy of the example, which differs only in its port."""
    port, copy = free_port(), runner.stage.root / "example"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(EXAMPLES / example, copy, ignore=shutil.ignore_patterns("cluster", "*.rdb"))
    for path in copy.glob("*.*"):
        path.write_text(EXAMPLE_PORTS.sub(port, path.read_text()))
    script_path = runner.stage.guests / f"servers/{script}.sh"
    output = runner.natively(["bash", script_path, runner.stage.clathra, port, *options], copy)
    return "; ".join(REMARK.findall(output))


def under_load(runner: Runner) -> str:
    return drive("component", "component", replace(runner, time_limit_seconds=1200))


def compare(script: str, runner: Runner) -> None:
    command = ["bash", str(runner.stage.guests / f"runtimes/{script}.sh")]
    expect_same(runner.natively(command), runner.in_sandbox(command))


def cases(examples: list[str], runtimes: list[str]) -> dict[str, Case]:
    driven: dict[str, Case] = {name: partial(drive, name, name) for name in examples}
    return driven | {name: partial(compare, name) for name in runtimes}


LIGHT = Suite(
    name="servers",
    needs={
        "/usr/bin/ab": "apache2-utils",
        "/usr/bin/curl": "curl",
        "/usr/bin/redis-server": "redis-server",
        "/usr/bin/sqlite3": "sqlite3",
        "/usr/sbin/nginx": "nginx-light",
    },
    prepare=prepare,
    cases=cases(["redis", "nginx"], ["sqlite"]) | {"curl": partial(drive, "curl", "nginx")},
    quick=True,
)

HEAVY = Suite(
    name="servers",
    needs={
        **LIGHT.needs,
        "/usr/bin/javac": "default-jdk-headless",
        "/usr/bin/memcached": "memcached",
        "/usr/bin/memccapable": "libmemcached-tools",
        "/usr/bin/node": "nodejs",
        "/usr/bin/pg_createcluster": "postgresql",
        "/usr/bin/pgrep": "procps",
        "/usr/bin/python3": "python3",
        "/usr/bin/Rscript": "r-base-core",
        "/usr/bin/tmux": "tmux",
        "/usr/bin/wrk": "wrk",
        "/usr/sbin/apache2": "apache2-bin",
        "/usr/sbin/lighttpd": "lighttpd",
    },
    prepare=prepare,
    cases=cases(["lighttpd", "apache", "memcached", "postgres", "node", "java"], ["r", "tmux"])
    | cases([], ["node-library", "java-library"])
    | {"connections": partial(drive, "connections", "redis"), "component": under_load},
    quick=False,
)

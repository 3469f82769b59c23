"""`clathra inspect` must find every system call that `--trace` sees, for each program by itself."""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import programs
from stage import SOURCES, Failure, Runner, Stage, Suite

SCRIPTS = SOURCES / "footprints"
# A guest's own output may come before it on the line.
CALL = re.compile(r"\[(\d+)\] (\w+)\((.*)\) = (\S+)")
PATH = re.compile(r'"([^"]*)"')
SHARED_OBJECT = re.compile(r"/.*\.so(\.\d+)*")
SYSTEM = [("bin",), ("lib",), ("sbin",), ("usr",)]
# An answer of "every call" would pass too. Linux has 382.
MOST_CALLS = 220


@dataclass
class Seen:
    """What the processes of one program did."""

    calls: set[str] = field(default_factory=set)
    shared_objects: set[Path] = field(default_factory=set)


def prepare(stage: Stage) -> None:
    shutil.copytree(SCRIPTS, stage.guests / "footprints")
    if not (stage.guests / "programs").exists():
        programs.prepare(stage)


def by_program(trace: str, first: Path) -> dict[Path, Seen]:
    """Follows each thread from the call that made it, and through each `execve`."""
    threads = defaultdict(list)
    for thread, *call in CALL.findall(trace):
        threads[thread].append(call)
    seen: dict[Path, Seen] = defaultdict(Seen)
    pending = [(next(iter(threads)), first)]
    while pending:
        thread, program = pending.pop()
        for name, arguments, result in threads.pop(thread, []):
            seen[program].calls.add(name)
            if not result.isdigit():
                continue
            path = next(iter(PATH.findall(arguments)), "")
            if name in ("clone", "clone3", "fork", "vfork"):
                pending.append((result, program))
            elif name == "execve" and path != "/proc/self/exe":
                program = Path(path)
            elif name in ("open", "openat") and SHARED_OBJECT.fullmatch(path):
                seen[program].shared_objects.add(Path(path))
    if threads:
        raise Failure(f"the trace does not say where these threads came from: {list(threads)}")
    return seen


def inspect(stage: Stage, program: Path, modules: set[Path]) -> set[str]:
    options = [f"--load={module}" for module in sorted(modules)]
    command = [str(stage.clathra), "inspect", "--json", *options, str(program)]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        raise Failure(ran.stderr)
    return set(json.loads(ran.stdout)["syscalls"])


def compare(script: str, least: int, runner: Runner) -> str:
    """At least so many programs must pass with no help. Others are told what they have opened."""
    bash = Path("/bin/bash")
    try:
        trace = runner.in_sandbox([bash, runner.stage.guests / script], ["--trace"])
    except Failure as failure:
        raise Failure(re.sub(rf"{CALL.pattern}.*\n", "", str(failure))) from None
    alone, helped, complaints = set(), set(), []
    for program, seen in by_program(trace, bash).items():
        # The rest were made by the script, and are gone.
        if not program.is_relative_to(runner.stage.guests) and program.parts[1:2] not in SYSTEM:
            continue
        found = inspect(runner.stage, program, set())
        if len(found) > MOST_CALLS:
            complaints.append(f"{program} is said to make {len(found)} calls")
        elif seen.calls <= found:
            alone.add(program.resolve())
        elif missed := seen.calls - inspect(runner.stage, program, seen.shared_objects):
            complaints.append(f"{program} also made: {' '.join(sorted(missed))}")
        else:
            helped.add(program.name)
    if len(alone) < least:
        complaints.append(f"only {len(alone)} programs passed, and not {least}")
    if complaints:
        raise Failure("\n".join(complaints))
    with_load = f", and with --load {' '.join(sorted(helped))}" if helped else ""
    return f"{len(alone)} programs{with_load}"


SUITE = Suite(
    name="footprints",
    needs={
        **programs.SUITE.needs,
        "/usr/bin/bc": "bc",
        "/usr/bin/bzip2": "bzip2",
        "/usr/bin/curl": "curl",
        "/usr/bin/file": "file",
        "/usr/bin/jq": "jq",
        "/usr/bin/memcached": "memcached",
        "/usr/bin/openssl": "openssl",
        "/usr/bin/ps": "procps",
        "/usr/bin/redis-server": "redis-server",
        "/usr/bin/sqlite3": "sqlite3",
        "/usr/bin/ssh-keygen": "openssh-client",
        "/usr/bin/tmux": "tmux",
        "/usr/bin/wget": "wget",
        "/usr/bin/xz": "xz-utils",
        "/usr/bin/zstd": "zstd",
        "/usr/sbin/mke2fs": "e2fsprogs",
        "/usr/sbin/nginx": "nginx-light",
    },
    prepare=prepare,
    cases={
        "tools": partial(compare, "footprints/tools.sh", 20),
        "servers": partial(compare, "footprints/servers.sh", 7),
        **{
            script.stem: partial(compare, f"programs/{script.name}", 1)
            for script in sorted(programs.SCRIPTS.glob("*.sh"))
        },
    },
    quick=False,
)

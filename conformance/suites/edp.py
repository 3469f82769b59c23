"""The program in edp/ runs as a stock Fortanix enclave. Its Linux build gives the right answers.

Nothing in that enclave is Clathra's: Rust's standard library enters and leaves it, and Fortanix's
tool lays it out. It runs on the simulator, or with CLATHRA_TEST_SGX=hardware on the processor.
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from stage import SOURCES, Command, Failure, Runner, Stage, Suite, expect_same

TARGET = "x86_64-fortanix-unknown-sgx"
TOOLS = "fortanix-sgx-tools@0.6.4"
CONVERTER = "ftxsgx-elf2sgxs"
LAYOUT = ["--threads", "6", "--heap-size", "0x2000000", "--stack-size", "0x40000", "--debug"]
BACKEND = "sgx" if os.environ.get("CLATHRA_TEST_SGX") == "hardware" else "sgx-sim"
LISTEN = ["--listen", "127.0.0.1:*"]
CONNECT = ["--connect", "127.0.0.1:*"]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def rust_sources(scratch: Path) -> Path:
    """The `rust-src` component of the compiler in use: its own, or else conda-forge's."""
    component = "lib/rustlib/src/rust"
    own = Path(output_of("rustc", "--print", "sysroot")) / component
    if own.exists():
        return own
    if not shutil.which("micromamba"):
        raise SystemExit("the edp suite needs `rustup component add rust-src`")
    package = f"rust-src={output_of('rustc', '--version').split()[1]}"
    prefix = scratch / "rust-src"
    output_of("micromamba", "create", "-qy", f"-p{prefix}", "--no-deps", "-cconda-forge", package)
    return prefix / component


def build_unwinder(sources: Path, into: Path) -> None:
    """A released target has this library. One that is built from source does not."""
    root = sources / "src/llvm-project/libunwind"
    options = ["-c", "-O1", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]
    options += ["-w", "-DNDEBUG", "-DRUST_SGX=1", "-D__NO_STRING_INLINES", f"-I{root}/include"]
    options += ["-D_LIBUNWIND_IS_BAREMETAL", "-D_LIBUNWIND_IS_NATIVE_ONLY"]
    plain = ["UnwindLevel1.c", "UnwindLevel1-gcc-ext.c", "UnwindRustSgx.c"]
    plain += ["UnwindRegistersSave.S", "UnwindRegistersRestore.S"]
    into.mkdir()
    run = partial(subprocess.run, cwd=into, check=True)
    run(["cc", *options, "-fexceptions", *(root / "src" / name for name in plain)])
    run(["c++", *options, "-fno-exceptions", "-fno-rtti", root / "src/libunwind.cpp"])
    run(["ar", "rcs", "libunwind.a", *into.glob("*.o")])


def converter(scratch: Path) -> Path:
    if found := shutil.which(CONVERTER):
        return Path(found)
    options = ["--quiet", "--locked", "--debug", "--bin", CONVERTER, "--root", str(scratch)]
    output_of("cargo", "install", *options, TOOLS)
    return scratch / "bin" / CONVERTER


def prepare(stage: Stage) -> None:
    project = Path(shutil.copytree(SOURCES / "edp", stage.root / "edp"))
    run = partial(subprocess.run, cwd=project, check=True)
    run(["rustc", "--edition=2024", "src/main.rs", "-o", stage.guests / "native"])

    sources = rust_sources(project)
    build_unwinder(sources, project / "unwinder")
    unstable = {"RUSTC_BOOTSTRAP": "1", "__CARGO_TESTS_ONLY_SRC_ROOT": str(sources / "library")}
    environment = {**os.environ, **unstable, "RUSTFLAGS": f"-L{project}/unwinder"}
    options = ["--quiet", "-Zbuild-std", "--target", TARGET, "--target-dir", "target"]
    run(["cargo", "build", *options], env=environment)
    elf = project / "target" / TARGET / "debug/guest"
    run([converter(project), elf, *LAYOUT, "--output", stage.guests / "guest.sgxs"])


def script(command: Command) -> Command:
    """Gives a command some input, and shows its status."""
    return ["sh", "-c", 'printf "one\\ntwo\\n" | "$@"; echo "status $?"', "sh", *command]


def in_enclave(runner: Runner, policy: list[str], arguments: list[str]) -> str:
    run: Command = [runner.stage.clathra, "run", "--backend", BACKEND, *policy]
    output = runner.natively(script([*run, runner.stage.guests / "guest.sgxs", *arguments]))
    return output.partition("\n")[2] if BACKEND == "sgx-sim" else output


def compare(policy: list[str], arguments: list[str], runner: Runner) -> None:
    native = runner.natively(script([runner.stage.guests / "native", *arguments]))
    expect_same(native, in_enclave(runner, policy, arguments))


def expect(policy: list[str], arguments: list[str], parts: list[str], runner: Runner) -> None:
    output = in_enclave(runner, policy, arguments)
    for part in parts:
        if part not in output:
            raise Failure(f"no {part!r} in:\n{output}")


DENIED = ["Err(PermissionDenied)\nstatus 0\n"]

SUITE = Suite(
    name="edp",
    needs={
        "c++": "g++",
        "pkg-config": "pkg-config",
        "/usr/include/openssl/ssl.h": "libssl-dev",
        "protoc": "protobuf-compiler",
        "/sbin/ip": "iproute2",
    },
    prepare=prepare,
    cases={
        "arguments": partial(compare, [], ["arguments", "", "two words", "--trace", "é"]),
        "streams": partial(compare, [], ["streams"]),
        "threads": partial(compare, [], ["threads"]),
        "unwinding": partial(compare, [], ["unwinding"]),
        "exit": partial(compare, [], ["exit"]),
        "tcp": partial(compare, LISTEN + CONNECT, ["tcp", "127.0.0.1:0"]),
        "tcp-by-name": partial(compare, LISTEN + CONNECT, ["tcp", "localhost:0"]),
        "no-listen": partial(expect, CONNECT, ["tcp", "127.0.0.1:0"], DENIED),
        "no-connect": partial(expect, LISTEN, ["tcp", "127.0.0.1:0"], DENIED),
        "panic": partial(expect, [], ["oops"], ["no case is called oops", "status 1\n"]),
        "overflow": partial(expect, [], ["overflow"], ["exception", "status 134\n"]),
        "timeout": partial(expect, ["--timeout", "1s"], ["spin"], ["status 124\n"]),
    },
    quick=False,
    isolated=True,
)

"""What every suite stands on: a scratch directory, the users to run as, and running a command."""

import contextlib
import difflib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
NOBODY = 65534
GUEST_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "TZ": "UTC"}

Command = Sequence[str | Path]


class Failure(Exception):
    """A case did not behave as it should."""


@dataclass(frozen=True)
class Stage:
    """A scratch directory that every user can read, with a copy of the binary under test."""

    root: Path

    @property
    def clathra(self) -> Path:
        return self.root / "bin/clathra"

    @property
    def library_directory(self) -> Path:
        """Where that binary looks for an installed C library."""
        return self.root / "lib/clathra"

    @property
    def guests(self) -> Path:
        """Where suites put their programs. Guests see it read-only."""
        return self.root / "guests"


@contextlib.contextmanager
def make_stage() -> Iterator[Stage]:
    name = os.environ.get("CLATHRA", "clathra")
    binary = shutil.which(name)
    if binary is None:
        raise SystemExit(f"cannot find {name}: set CLATHRA to the binary under test")
    os.umask(0o022)
    # Under nohup the servers would inherit that too, and never be told to reload.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    with tempfile.TemporaryDirectory(prefix="conformance-") as root:
        stage = Stage(Path(root))
        stage.root.chmod(0o755)
        stage.guests.mkdir()
        stage.clathra.parent.mkdir()
        shutil.copyfile(binary, stage.clathra)
        stage.clathra.chmod(0o755)
        yield stage


@dataclass(frozen=True)
class Runner:
    """Runs commands as one user, each in an empty directory that has the same path every time.

    A command must succeed, if `check` is set. Its standard output and standard error come
    back together.
    """

    stage: Stage
    user: int
    # Whether commands run as `isolated` has them. The user must then be an ordinary one.
    is_isolated: bool = False
    check: bool = True
    time_limit_seconds: int = 180

    @property
    def work(self) -> Path:
        return self.stage.root / "work"

    def natively(self, command: Command, files: Path | None = None) -> str:
        return self._run(command, {**GUEST_ENVIRONMENT, "HOME": str(self.work)}, files)

    def in_sandbox(self, command: Command, policy: Command = ()) -> str:
        """Gives the guest what `natively` gives a command."""
        options: list[str | Path] = ["--ro", self.stage.guests, "--rw", self.work, "--clear-env"]
        for name, value in {**GUEST_ENVIRONMENT, "HOME": str(self.work)}.items():
            options += ["--env", f"{name}={value}"]
        return self.clathra(["run", *options, *policy, *command])

    def clathra(self, arguments: Command, files: Path | None = None) -> str:
        home = self.own_directory(self.stage.root / f"home-{self.user}")
        environment = {**GUEST_ENVIRONMENT, "HOME": str(home)}
        return self._run([self.stage.clathra, *arguments], environment, files)

    def own_directory(self, path: Path) -> Path:
        path.mkdir(exist_ok=True)
        if self.user != os.getuid():
            for entry in path, *path.rglob("*"):
                os.chown(entry, self.user, self.user, follow_symlinks=False)
        return path

    def _run(self, command: Command, environment: Mapping[str, str], files: Path | None) -> str:
        if self.work.exists():
            shutil.rmtree(self.work)
        if files:
            shutil.copytree(files, self.work)
        self.own_directory(self.work)
        if self.is_isolated:
            command = [*isolated(), *command]
        elif self.user != os.getuid():
            command = [*as_user(self.user), *command]

        with subprocess.Popen(
            command,
            cwd=self.work,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=self.time_limit_seconds)
            except subprocess.TimeoutExpired as expired:
                os.killpg(process.pid, signal.SIGKILL)
                so_far = (expired.output or b"").decode(errors="replace")
                raise Failure(f"{so_far}still running after {self.time_limit_seconds} s") from None
        if self.check and process.returncode != 0:
            shown = " ".join(map(str, command))
            raise Failure(f"{output}status {process.returncode}: {shown}")
        return output


def as_user(user: int) -> list[str]:
    """The words with which root runs a command as another user."""
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


def isolated() -> list[str]:
    """The words that run a command without privileges, and with no network but loopback."""
    with_loopback = ["--net", "sh", "-c", '/sbin/ip link set lo up && exec "$@"', "sh"]
    if os.getuid() == 0:
        return ["unshare", *with_loopback, *as_user(NOBODY)]
    without_capabilities = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    return ["unshare", "--map-current-user", "--keep-caps", *with_loopback, *without_capabilities]


def expect_same(native: str, sandboxed: str) -> None:
    if not native:
        raise Failure("the native run gave nothing to compare with")
    if native != sandboxed:
        lines = native.splitlines(keepends=True), sandboxed.splitlines(keepends=True)
        raise Failure("".join(difflib.unified_diff(*lines, "native", "clathra")))


@dataclass(frozen=True)
class Suite:
    name: str
    # Each command or file that the suite needs, with the Debian package that has it.
    needs: Mapping[str, str]
    # Builds or fetches guests, once, before the first case.
    prepare: Callable[[Stage], None]
    # A case raises `Failure`, and may return a remark.
    cases: Mapping[str, Callable[[Runner], str | None]]
    # Whether `--quick` includes it.
    quick: bool
    # Whether it runs only as an ordinary user, with no network but loopback.
    isolated: bool = False
    # Whether it runs only as root, which it becomes by itself.
    as_root: bool = False

"""SQLite on an encrypted mount. A second sandbox must find what the same work leaves on Linux."""

import shutil
from functools import partial

from stage import SOURCES, Runner, Stage, Suite, expect_same

MANIFEST = """
version = 1
program = { path = "bash", args = ["-c"], cwd = "/data" }
mount = [{ kind = "encrypted", path = "/data", host = "vault", key = "file:vault.key" }]
"""
AUDIT = "sqlite3 ledger.db 'PRAGMA integrity_check; SELECT sum(balance) FROM account' .sha3sum"
TWO_SANDBOXES = """
set -e
mkdir vault
"$0" keygen --storage vault.key
echo "$1" >app.toml
"$0" run --ro "$2" -m app.toml -- "$3"
"$0" run -m app.toml -- "$4"
! grep -rq customer vault
"""


def prepare(stage: Stage) -> None:
    shutil.copy(SOURCES / "ledger.sh", stage.guests)


def compare(journal_mode: str, runner: Runner) -> None:
    stage = runner.stage
    work = f"bash {stage.guests}/ledger.sh {journal_mode}"
    native = runner.natively(["bash", "-ec", f"{work}; {AUDIT}"])
    arguments = [str(stage.clathra), MANIFEST, str(stage.guests), work, AUDIT]
    expect_same(native, runner.natively(["bash", "-c", TWO_SANDBOXES, *arguments]))


SUITE = Suite(
    name="encrypted",
    needs={"/usr/bin/sqlite3": "sqlite3"},
    prepare=prepare,
    cases={f"sqlite-{mode}": partial(compare, mode) for mode in ("delete", "wal")},
    quick=True,
)

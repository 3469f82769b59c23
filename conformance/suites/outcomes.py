"""Compares a runtime's own tests, one by one, with their native run.

A test that passes natively must pass under Clathra, unless exceptions.toml says why it cannot.
"""

import enum
import textwrap
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stage import SOURCES, Failure

EXCEPTIONS = SOURCES / "exceptions.toml"
# A refused address is `EACCES`, where these tests expect the network's own error. The namespace
# that they run in has only loopback.
POLICY = ["--connect", "any"]
TIME_LIMIT_SECONDS = 900


class Verdict(enum.Enum):
    PASSED = "passed"
    SKIPPED = "was skipped"
    FAILED = "failed"
    UNFINISHED = "did not finish"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # What the test said.
    detail: str = ""


Outcomes = Mapping[str, Outcome]


def compare(suite: str, native: Outcomes, sandboxed: Outcomes) -> str:
    """Raises `Failure` for each difference from the list of exceptions, or sums up the case."""
    exceptions = tomllib.loads(EXCEPTIONS.read_text()).get(suite, [])
    patterns = [pattern for exception in exceptions for pattern in exception["tests"]]
    due = [name for name, outcome in native.items() if outcome.verdict is Verdict.PASSED]
    if not due:
        raise Failure("no test passed natively")

    complaints = []
    excepted = 0
    for name in due:
        outcome = sandboxed.get(name, Outcome(Verdict.UNFINISHED))
        is_listed = any(fnmatchcase(name, pattern) for pattern in patterns)
        excepted += is_listed
        if outcome.verdict is Verdict.PASSED and is_listed:
            complaints.append(f"{name} now passes: take it out of {EXCEPTIONS.name}")
        elif outcome.verdict is not Verdict.PASSED and not is_listed:
            detail = textwrap.indent(outcome.detail, "    ")
            complaints.append(f"{name} {outcome.verdict.value}\n{detail}".rstrip())
    if complaints:
        raise Failure("\n".join(complaints))
    return f"{len(due) - excepted} of the {len(due)} tests that pass natively"

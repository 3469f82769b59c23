"""Runs tests of CPython's, and adds a line of JSON to REPORT as each one ends.

    cpython_guest.py REPORT NAME...

CPython's own report, `--junit-xml`, captures output in a way that a failing threaded test breaks.
"""

import json
import sys
import unittest
from pathlib import Path

from test import support  # type: ignore[import-not-found]


class Recorder(unittest.TestResult):
    def __init__(self, report: Path) -> None:
        super().__init__()
        self.report = report

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        # If it hangs, this says where.
        print(test.id(), flush=True)
        self.before = len(self.errors), len(self.failures), len(self.skipped)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        errors, failures, skips = self.before
        faults, skipped = self.errors[errors:] + self.failures[failures:], self.skipped[skips:]
        verdict = "FAILED" if faults else "SKIPPED" if skipped else "PASSED"
        detail = "\n".join(text for _, text in faults or skipped)
        # Some tests count or close descriptors, so none is kept open.
        with self.report.open("a") as file:
            print(json.dumps([test.id(), verdict, detail]), file=file)


if __name__ == "__main__":
    # The default is every resource, the network included.
    support.use_resources = []
    support.verbose = 0
    tests = unittest.defaultTestLoader.loadTestsFromNames(sys.argv[2:])
    tests.run(Recorder(Path(sys.argv[1]).absolute()))

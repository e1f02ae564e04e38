"""Runs some of CPython's tests, and writes one line to a log as each starts and ends."""

import json
import sys
import unittest


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def main(log_path, module, wanted_path=None):
    """Run the tests that a file lists. With no such file, log the names of all."""

    def log(name, outcome, detail=""):
        with open(log_path, "a", encoding="utf-8") as file:
            file.write(json.dumps([name, outcome, detail]) + "\n")

    class Result(unittest.TestResult):
        def startTest(self, test):
            super().startTest(test)
            self.failures, self.errors, self.skipped = [], [], []
            log(test.id(), "started")

        def stopTest(self, test):
            problems = "".join(text for _, text in self.failures + self.errors)
            log(test.id(), "failed" if problems else "skipped" if self.skipped else "ok", problems)

    tests = flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.{module}"))
    if wanted_path is None:
        for test in tests:
            log(test.id(), "listed")
        return
    with open(wanted_path, encoding="utf-8") as file:
        wanted = set(json.load(file))
    unittest.TestSuite(test for test in tests if test.id() in wanted).run(Result())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A test suite isolates each test in a process of its own with pytest --forked."""

# needs: pytest, pytest_forked
import pytest


class Outcomes:
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or report.failed:
            seen.append((report.nodeid, report.outcome))


if __name__ == "__main__":
    seen = []
    status = pytest.main(
        ["--forked", "-p", "no:terminal", "-p", "no:cacheprovider", "test_things.py"], [Outcomes()]
    )
    print(int(status), seen)

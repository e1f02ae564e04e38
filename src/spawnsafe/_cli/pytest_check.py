"""For `pytest --spawnsafe`: checks the session, and fails the test that caused each finding."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .. import _install
from .._check import fresh_import, output, session
from .._check.findings import FindingStore
from .._check.output import BadSettings, Silencer
from .._compat import lazy_install

_wrapper: Any = pytest.hookimpl(hookwrapper=True)


class Checker:
    """The hooks of a session that was given `--spawnsafe`."""

    def __init__(self, root: Path) -> None:
        if lazy_install.is_disabled():
            raise BadSettings(f"{lazy_install.DISABLE} is set, which turns everything off")
        self._silencer = Silencer(root)
        self._store = FindingStore(tempfile.mkdtemp(prefix="spawnsafe-"))
        self._pid = os.getpid()
        self._outside: list[str] = []  # Findings that no test has caused.
        _install.install()
        session.begin(self._store.folder, from_start=False)

    def close(self) -> None:
        if os.getpid() == self._pid:  # A forked child of a test must leave the folder alone.
            shutil.rmtree(self._store.folder, ignore_errors=True)

    def _take_findings(self) -> str:
        findings, _, problems = self._store.take()
        text = output.as_text([f for f in findings if not self._silencer.is_silenced(f)])
        return "\n\n".join(filter(None, (text, *problems)))

    def pytest_collection_finish(self) -> None:
        fresh_import.add_new_modules()  # pytest may have loaded some without an import.
        self._outside += filter(None, [self._take_findings()])

    def pytest_runtest_logstart(self) -> None:
        session.seen_definitions.clear()  # So that each test that sends a lambda fails.

    def _make_report(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when == "setup" and report.passed:  # Leave fixtures' findings for the test.
            return
        text = self._take_findings()
        if text and report.failed:
            report.sections.append(("spawnsafe", text))
        elif text:
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
            report.longrepr = f"This would go wrong under stock spawn:\n\n{text}"

    pytest_runtest_makereport = _wrapper(_make_report)

    def pytest_sessionfinish(self, session: Any) -> None:
        self._outside += filter(None, [self._take_findings()])
        if self._outside and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outside:
            terminalreporter.section("spawnsafe: outside any test", red=True)
            terminalreporter.write_line("\n\n".join(self._outside))

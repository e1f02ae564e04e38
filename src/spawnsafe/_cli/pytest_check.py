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
from .._check import fresh_import, output, session, worker_setup
from .._check.findings import FindingStore
from .._check.output import BadSettings, Silencer
from .._compat import lazy_install

_wrapper: Any = pytest.hookimpl(hookwrapper=True)
_optional: Any = pytest.hookimpl(optionalhook=True)  # For a hook of xdist's.


class Checker:
    """The hooks of a session that was given `--spawnsafe`."""

    def __init__(self, root: Path) -> None:
        if lazy_install.is_disabled():
            raise BadSettings(f"{lazy_install.DISABLE} is set, which turns everything off")
        self._silencer = Silencer(root)
        self._store = FindingStore(tempfile.mkdtemp(prefix="spawnsafe-"))
        self._pid = os.getpid()
        self._outside: list[str] = []  # Findings that no test has caused.
        self._workers = 0
        _install.install()
        session.begin(self._store.folder, from_start=False)

    def close(self) -> None:
        if os.getpid() == self._pid:  # A forked child of a test must leave the folder alone.
            shutil.rmtree(self._store.folder, ignore_errors=True)

    def _take_findings(self) -> str:
        findings, workers, problems = self._store.take()
        self._workers += workers
        shown = [finding for finding in findings if not self._silencer.is_silenced(finding)]
        text = output.as_text(worker_setup.merged(shown))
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
        getattr(session.config, "workeroutput", {})["spawnsafe"] = self._workers  # Under xdist.
        if self._outside and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _add_node(self, node: Any) -> None:
        self._workers += getattr(node, "workeroutput", {}).get("spawnsafe", 0)

    pytest_testnodedown = _optional(_add_node)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        checked = f"{self._workers} worker{'s were' if self._workers > 1 else ' was'} checked."
        terminalreporter.write_line(f"spawnsafe: {checked if self._workers else output.NO_WORKER}")
        if self._outside:
            terminalreporter.section("spawnsafe: outside any test", red=True)
            terminalreporter.write_line("\n\n".join(self._outside))

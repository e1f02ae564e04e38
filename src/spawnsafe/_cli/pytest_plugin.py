"""pytest's `--spawnsafe`. Every pytest run imports this, so it does nothing else until asked."""

from __future__ import annotations

from typing import Any

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("spawnsafe").addoption(
        "--spawnsafe",
        action="store_true",
        help="fail each test whose workers would go wrong under stock spawn",
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Begin the check before any conftest.py is imported."""
    if getattr(early_config.known_args_namespace, "spawnsafe", False):
        _begin(early_config)


def pytest_configure(config: Any) -> None:
    """Begin here if the hook above was skipped: under xdist, or if a conftest.py loads us."""
    if config.getoption("spawnsafe") and not config.pluginmanager.has_plugin("spawnsafe-check"):
        _begin(config)


def _begin(config: Any) -> None:
    from .._check.output import BadSettings
    from .pytest_check import Checker

    try:
        checker = Checker(config.rootpath)
    except BadSettings as error:
        raise pytest.UsageError(f"--spawnsafe: {error}") from None
    config.add_cleanup(checker.close)
    config.pluginmanager.register(checker, "spawnsafe-check")

"""The IPython extension: `%load_ext spawnsafe`, `%unload_ext spawnsafe` and `%spawnsafe`."""

from __future__ import annotations

import sys
from typing import Any

from .. import _install, _state
from .._compat import lazy_install
from .._report import session

_has_installed = _state.Value(False)  # Whether it was the extension that switched spawnsafe on.


def load_ipython_extension(shell: Any) -> None:
    """Do what `install()` does, and time the loaders and pools for `%spawnsafe report`."""
    _has_installed.value = not _install.is_installed()
    _install.install()
    shell.register_magic_function(_magic, "line", "spawnsafe")
    if not lazy_install.is_disabled():
        session.begin(session.ReportOptions(prints=False, trace=None))


def unload_ipython_extension(shell: Any) -> None:
    """Remove the magic, and uninstall spawnsafe unless it was on before `%load_ext`."""
    shell.magics_manager.magics["line"].pop("spawnsafe", None)
    if _has_installed.value:
        _install.uninstall()


def _magic(line: str) -> None:
    """`%spawnsafe report` says whether the workers have helped, since the extension was loaded."""
    usage_error = sys.modules["IPython.core.error"].UsageError
    if line.split() != ["report"]:
        raise usage_error("the only form is: %spawnsafe report")
    if not _install.is_installed():
        raise usage_error("spawnsafe is switched off, so nothing was measured")
    current = session.begin(session.ReportOptions(prints=False, trace=None))
    current.show("spawnsafe report", sys.stdout, is_plain=True)

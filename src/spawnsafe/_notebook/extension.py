"""`%load_ext spawnsafe`, `%unload_ext spawnsafe` and `%spawnsafe`."""

from __future__ import annotations

import sys
from typing import Any

from .. import _install, _state
from .._compat import lazy_install
from .._report import session
from .._report.session import Options

_has_installed = _state.Value(False)


def load_ipython_extension(shell: Any) -> None:
    """Do what `install()` does, and time the loaders and pools for `%spawnsafe report`."""
    _has_installed.value = not _install.is_installed()
    _install.install()
    shell.register_magic_function(_magic, "line", "spawnsafe")
    if not lazy_install.is_disabled():
        session.begin(Options(prints=False, trace=None))


def unload_ipython_extension(shell: Any) -> None:
    """Undo that, unless spawnsafe was on before."""
    shell.magics_manager.magics["line"].pop("spawnsafe", None)
    if _has_installed.value:
        _install.uninstall()


def _magic(line: str) -> None:
    """`%spawnsafe report` says whether the workers have helped, since the extension was loaded."""
    refusal = sys.modules["IPython.core.error"].UsageError
    if line.split() != ["report"]:
        raise refusal("the only form is: %spawnsafe report")
    if not _install.is_installed():
        raise refusal("spawnsafe is switched off, so nothing was measured")
    current = session.begin(Options(prints=False, trace=None))
    current.show("spawnsafe report", sys.stdout, is_plain=True)

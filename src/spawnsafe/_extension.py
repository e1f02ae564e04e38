"""`%load_ext spawnsafe` and `%unload_ext spawnsafe`."""

from __future__ import annotations

from . import _install

_has_installed = False


def load_ipython_extension(_shell: object) -> None:
    """Do what `install()` does."""
    global _has_installed
    _has_installed = not _install.is_installed()
    _install.install()


def unload_ipython_extension(_shell: object) -> None:
    """Undo that, unless spawnsafe was on before."""
    if _has_installed:
        _install.uninstall()

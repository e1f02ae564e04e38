"""Switches spawnsafe on and off for the whole process."""

from __future__ import annotations

import functools
import os

from . import _patches
from ._cpython import imports, mp
from ._launch import bootstrap
from ._libraries import ledger

_installed = False
_method: str | None = None


def install(start_method: str | None = None) -> None:
    """Make multiprocessing's default context, and "fork", give fork's results on every platform.

    With no `start_method`, real fork stays in use where Python uses it. With "spawn" or
    "forkserver", the program's process never forks. Calling this again changes nothing, unless
    it names another method. Call it before creating locks and queues.
    """
    bootstrap.check_method(start_method)
    if not _installed or start_method not in (None, _method):
        _switch_on(start_method, watch=True, untouched=False)


def uninstall() -> None:
    """Undo `install()`. Workers that are running go on."""
    global _installed, _method
    _patches.undo_all()
    imports.unwatch()
    _installed, _method = False, None


def install_at_startup(start_method: str | None) -> None:
    """Install before any of the program's code has run."""
    # Processes that the program starts still inherit the seed, but it sees its own environment.
    if os.environ.pop("SPAWNSAFE_CHOSE_SEED", None):
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed)
    _switch_on(start_method, watch=True, untouched=True)


def install_in_worker(start_method: str | None, hash_seed: str, has_children: bool) -> None:
    """Install in a new worker. One that can have no children need not watch its libraries."""
    bootstrap.hash_seed = hash_seed
    _switch_on(start_method, watch=has_children, untouched=True)


def _switch_on(start_method: str | None, *, watch: bool, untouched: bool) -> None:
    global _installed, _method
    _patches.undo_all()
    if _installed:
        imports.unwatch()
    _installed, _method = True, start_method
    if watch:
        ledger.catch_up(exact=untouched)
        imports.watch(ledger.observe_import)
    else:
        imports.watch()
    _patches.patch_os()
    for package in mp.PACKAGES:
        imports.when_imported(
            package, functools.partial(_patches.patch_package, package, start_method)
        )

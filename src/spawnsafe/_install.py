"""Switches spawnsafe on and off for the whole process."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _descendants, _patches, _switches
from ._cpython import dormant, imports, mp
from ._launch import bootstrap

_installed = False
_method: str | None = None
_extras: list[Callable[[], None]] = []


def install(start_method: str | None = None) -> None:
    """Make multiprocessing's default context, and "fork", give fork's results on every platform.

    With no `start_method`, real fork stays in use where Python uses it. With "spawn" or
    "forkserver", the program's process never forks. Calling this again changes nothing, unless
    it names another method. Call it before creating locks and queues.
    """
    bootstrap.check_method(start_method)
    if _switches.is_disabled():
        return
    dormant.wake()  # An enabled environment may name a method.
    if not _installed or start_method not in (None, _method):
        _importing().catch_up()
        _switch_on(start_method, bootstrap.heritage)


def _importing() -> Any:
    """Load the baseline's modules on first use: a worker that has no children needs none."""
    from ._libraries import importing

    return importing


def _record_operators() -> None:
    from ._libraries import torch_operators

    torch_operators.record(_importing().is_importing)


def _record_sqlite() -> None:
    from ._libraries import sqlite_calls

    sqlite_calls.record()


def is_installed() -> bool:
    """Whether spawnsafe is on in this process."""
    return _installed


def keep_patched(patch: Callable[[], None]) -> None:
    """Make a tool's patches now, and again whenever spawnsafe is installed anew."""
    _extras.append(patch)
    patch()


def uninstall() -> None:
    """Undo `install()`. Workers that are running go on."""
    global _installed, _method
    dormant.cancel()
    _patches.undo_all()
    imports.unwatch()
    _installed, _method = False, None


def install_at_startup(start_method: str | None, chosen_seed: str | None) -> None:
    """Install for `spawnsafe run`, before any of the program's code has run."""
    # Processes that the program starts still inherit the seed, but it sees its own environment.
    chose_seed = chosen_seed is not None and os.environ.get("PYTHONHASHSEED") == chosen_seed
    if chose_seed:
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed)
    _importing().catch_up(is_exact=True)
    _switch_on(start_method, (start_method, chose_seed))
    atexit.register(_hint_at_saving)


def _hint_at_saving() -> None:
    """A hook in `sys.excepthook` would be replaced by some programs, and be refused by others."""
    error = getattr(sys, "last_value", None)
    if error is not None and "pickle" in sys.modules and not hasattr(sys, "ps1"):
        from ._saving import hint

        hint.tell(error)


def install_during_import(start_method: str | None) -> None:
    """Install for an enabled environment, where a library may be halfway through its import."""
    importing = _importing()
    outermost = next(filter(importing.is_of_library, dormant.under_way()), None)
    if outermost is None:
        importing.catch_up()
    else:
        dormant.at_end_of(outermost, importing.join_import(outermost))
    _switch_on(start_method, None)


def install_in_worker(
    start_method: str | None,
    hash_seed: str,
    has_children: bool,
    heritage: bootstrap.Heritage | None,
) -> None:
    """Install in a new worker. One that can have no children need not watch its libraries."""
    bootstrap.hash_seed = hash_seed
    if has_children:
        _importing().catch_up(is_exact=True)
    _switch_on(start_method, heritage, watch=has_children)


def _switch_on(
    start_method: str | None, heritage: bootstrap.Heritage | None, *, watch: bool = True
) -> None:
    global _installed, _method
    uninstall()
    _installed, _method = True, start_method
    if watch:
        imports.watch(_importing().observe_import)
        imports.when_imported("torch", _record_operators)
    else:
        imports.watch()
    _patches.patch_os()
    imports.when_imported("http.client", _patches.mark_default_tls_contexts)
    imports.when_imported("_sqlite3", _record_sqlite)
    if heritage is not None:
        _descendants.pass_on(heritage)
    for package in mp.PACKAGES:
        imports.when_imported(
            package, functools.partial(_patches.patch_package, package, start_method)
        )
    for patch in _extras:
        patch()
    if sys.flags.inspect or hasattr(sys, "ps1") or sys.argv == [""]:
        from ._snapshot import history

        history.follow_prompt()

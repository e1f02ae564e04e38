"""Switches spawnsafe on and off for the whole process."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import _state
from .._adapters import recorders
from .._compat import imports, lazy_install, monkeypatch, mp
from .._launch import bootstrap
from . import patches, subprocesses

_installed = _state.Value(False)
_method: _state.Value[str | None] = _state.Value(None)
_extras: list[Callable[[], None]] = _state.own([])


def install(start_method: str | None = None) -> None:
    """Make multiprocessing's default context, and "fork", give fork's results on every platform.

    With no `start_method`, real fork stays in use where Python uses it. With "spawn" or
    "forkserver", the program's process never forks. Calling this again changes nothing, unless
    it names another method. Call it before creating locks and queues.
    """
    bootstrap.check_method(start_method)
    if lazy_install.is_disabled():
        return
    lazy_install.wake()  # An enabled environment may name a method.
    if not _installed.value or start_method not in (None, _method.value):
        _importing().catch_up()
        _switch_on(start_method, bootstrap.run_options.value)


def _importing() -> Any:
    """Load the baseline's modules on first use: a worker that has no children needs none."""
    from .._libraries import importing

    return importing


def _record_operators() -> None:
    from .._adapters import recorders

    recorders.record_torch_libraries(_importing().is_importing)


def _record_sqlite() -> None:
    from .._adapters import recorders

    recorders.record_sqlite_calls()


def is_installed() -> bool:
    """Whether spawnsafe is on in this process."""
    return _installed.value


def keep_patched(patch: Callable[[], None]) -> None:
    """Make a tool's patches now, and again whenever spawnsafe is installed anew."""
    _extras.append(patch)
    patch()


def uninstall() -> None:
    """Undo `install()`. Workers that are running go on."""
    lazy_install.cancel()
    monkeypatch.undo_all()
    imports.unwatch()
    _installed.value, _method.value = False, None


def install_at_startup(start_method: str | None, chosen_seed: str | None) -> None:
    """Install for `spawnsafe run`, before any of the program's code has run."""
    # Processes that the program starts still inherit the seed, but it sees its own environment.
    chose_seed = chosen_seed is not None and os.environ.get("PYTHONHASHSEED") == chosen_seed
    if chose_seed:
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
    _importing().catch_up(is_exact=True)
    _switch_on(start_method, (start_method, chose_seed))
    atexit.register(_hint_at_saving)


def _hint_at_saving() -> None:
    """A hook in `sys.excepthook` would be replaced by some programs, and be refused by others."""
    error = getattr(sys, "last_value", None)
    if error is not None and "pickle" in sys.modules and not hasattr(sys, "ps1"):
        from .._saving import save_errors

        save_errors.tell(error)


def install_during_import(start_method: str | None) -> None:
    """Install for an enabled environment, where a library may be halfway through its import."""
    importing = _importing()
    outermost = next(filter(importing.is_of_library, lazy_install.under_way()), None)
    if outermost is None:
        importing.catch_up()
    else:
        lazy_install.at_end_of(outermost, importing.join_import(outermost))
    _switch_on(start_method, None)


def install_in_worker(
    start_method: str | None,
    hash_seed: str,
    has_children: bool,
    run_options: bootstrap.RunOptions | None,
) -> None:
    """Install in a new worker. One that can have no children need not watch its libraries."""
    bootstrap.hash_seed.value = hash_seed
    if has_children:
        _importing().catch_up(is_exact=True)
    _switch_on(start_method, run_options, watch=has_children)


def _switch_on(
    start_method: str | None, run_options: bootstrap.RunOptions | None, *, watch: bool = True
) -> None:
    uninstall()
    _installed.value, _method.value = True, start_method
    if watch:
        imports.watch(_importing().observe_import)
        imports.when_imported("torch", _record_operators)
    else:
        imports.watch()
    patches.patch_os()
    imports.when_imported("http.client", recorders.mark_default_tls_contexts)
    imports.when_imported("_sqlite3", _record_sqlite)
    if run_options is not None:
        subprocesses.pass_on(run_options)
    for package in mp.PACKAGES:
        imports.when_imported(
            package, functools.partial(patches.patch_package, package, start_method)
        )
    for patch in _extras:
        patch()
    if sys.flags.inspect or hasattr(sys, "ps1") or sys.argv == [""]:
        from .._notebook import cell_source

        cell_source.follow_prompt()

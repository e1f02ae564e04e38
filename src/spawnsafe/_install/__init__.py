"""Switches spawnsafe on and off for the whole process.

The program calls `install`, `spawnsafe run` calls `install_at_startup`, an enabled environment
calls `install_during_import`, and a new worker calls `install_in_worker`. Only where a snapshot may
follow do they note imports and record calls, so `importing` is imported late.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable

from .. import _state
from .._adapters import recorders
from .._compat import imports, lazy_install, monkeypatch, mp, requirements, wrappers
from .._launch import bootstrap
from .._snapshot import worker_options
from . import patches

_installed = _state.Value(False)
_method: _state.Value[str | None] = _state.Value(None)
_tool_patches: list[Callable[[], None]] = _state.container([])


def install(start_method: str | None = None) -> None:
    """Make multiprocessing's default context, and "fork", give fork's results on every platform.

    With no `start_method`, Linux uses real fork: from Python 3.14, only where that is safe. With
    "fork" every start is a real fork, and with "spawn" or "forkserver" none is. Calling this again
    changes nothing, unless it names another method. Call it before creating locks and queues.
    """
    bootstrap.check_method(start_method)
    if lazy_install.is_disabled():
        return
    if requirements.is_compiled_by_nuitka():
        requirements.warn_of_nuitka(start_method)
        return
    lazy_install.call_back_now()  # An enabled environment may name a method.
    if not _installed.value or start_method not in (None, _method.value):
        _switch_on(start_method, bootstrap.run_options.value)
    patches.drop_inherited_methods()


def is_installed() -> bool:
    return _installed.value


def keep_patched(patch: Callable[[], None]) -> None:
    """Call `patch` now, and after each later install. For tools such as `check` and `--report`."""
    _tool_patches.append(patch)
    patch()


def uninstall() -> None:
    """Undo `install()`. Workers that are running go on."""
    _undo_patches()
    wrappers.remove_all()


def _undo_patches() -> None:
    lazy_install.cancel()
    monkeypatch.undo_all()
    imports.unwatch()
    _installed.value, _method.value = False, None


def install_at_startup(start_method: str | None, chosen_seed: str | None) -> None:
    """Install for `spawnsafe run`, before any of the program's code has run."""
    # Hide a hash seed that `run` chose from `os.environ`, but let subprocesses inherit it.
    chose_seed = chosen_seed is not None and os.environ.get("PYTHONHASHSEED") == chosen_seed
    if chose_seed:
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
    worker_options.is_from_start.value = True
    _switch_on(start_method, (start_method, chose_seed))
    atexit.register(_hint_at_saving)  # Some programs replace `sys.excepthook`, and some check it.


def _hint_at_saving() -> None:
    """Suggest `spawnsafe.save` if the program has died of a pickling error."""
    error = getattr(sys, "last_value", None)
    # Not after Ctrl-C: defining named tuples calls `eval`, which makes CPython forget an unhandled
    # KeyboardInterrupt, and exit with 1 instead of by SIGINT.
    if isinstance(error, Exception) and "pickle" in sys.modules and not hasattr(sys, "ps1"):
        from .._saving import save_errors

        save_errors.suggest_save(error)


def install_during_import(start_method: str | None) -> None:
    """Install for an enabled environment, where a library may be halfway through its import."""
    _switch_on(start_method, None)
    if bootstrap.takes_snapshots(start_method):
        _join_import()


def install_in_worker(
    start_method: str | None,
    hash_seed: str,
    has_children: bool,
    run_options: bootstrap.RunOptions | None,
) -> None:
    """Install in a new worker. A worker that can have no children notes no imports."""
    bootstrap.hash_seed.value = hash_seed
    worker_options.is_from_start.value = True
    _switch_on(start_method, run_options, has_children=has_children)


def _join_import() -> None:
    """Follow the rest of a library's import, if one is under way."""
    from .._libraries import importing

    outermost = next(filter(importing.is_of_library, lazy_install.imports_in_progress()), None)
    if outermost is not None:
        stack = contextlib.ExitStack()
        stack.enter_context(importing.outermost_import(outermost))
        lazy_install.after_import(outermost, stack.close)


def follow_imports() -> None:
    """Note the imports from here on, and put the recorders of calls in the libraries."""
    from .._libraries import importing, recorded_calls, recorded_opens

    if worker_options.is_from_start.value and not importing.brought_by:
        importing.note_as_imported(sys.modules.copy())
    recorded_opens.watch_loaded_modules()
    recorded_calls.wrap_loaded_setters(importing.is_importing)
    imports.watch(importing.observe_import)
    record = functools.partial(recorders.record_torch_libraries, importing.is_importing)
    imports.when_imported("torch", record)


def _switch_on(
    start_method: str | None, run_options: bootstrap.RunOptions | None, *, has_children: bool = True
) -> None:
    requirements.check_python()
    _undo_patches()  # Start from stock, since an earlier install may have had another method.
    _installed.value, _method.value = True, start_method
    imports.watch()  # For the callbacks of `when_imported`.
    if bootstrap.takes_snapshots(start_method):
        if has_children:
            follow_imports()
        patches.patch_os()
        imports.when_imported("http.client", recorders.mark_default_tls_contexts)
        imports.when_imported("_sqlite3", recorders.record_sqlite_calls)
        imports.when_imported("torch.utils.data.dataloader", patches.patch_data_loader)
    imports.when_imported("coverage.inorout", patches.patch_coverage)
    if run_options is not None:
        patches.pass_on_to_subprocesses(run_options)
    mp.when_imported(functools.partial(patches.patch_package, method=start_method))
    for patch in _tool_patches:
        patch()
    if sys.flags.inspect or hasattr(sys, "ps1") or sys.argv == [""]:  # Python's own prompt.
        from .._notebook import cell_source

        cell_source.follow_prompt()

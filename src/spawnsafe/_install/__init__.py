"""Switches spawnsafe on and off for the whole process.

The program calls `install`, `spawnsafe run` calls `install_at_startup`, an enabled environment
calls `install_during_import`, and a new worker calls `install_in_worker`. Only where a snapshot may
follow do they record the *baseline*: what the libraries hold. So `importing` is imported late.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable

from .. import _state
from .._adapters import recorders
from .._compat import imports, lazy_install, monkeypatch, mp, requirements, wrappers
from .._launch import bootstrap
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
    requirements.check_python()
    lazy_install.call_back_now()  # An enabled environment may name a method.
    if not _installed.value or start_method not in (None, _method.value):
        _switch_on(start_method, bootstrap.run_options.value, _record_late)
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
    requirements.check_python()
    # Hide a hash seed that `run` chose from `os.environ`, but let subprocesses inherit it.
    chose_seed = chosen_seed is not None and os.environ.get("PYTHONHASHSEED") == chosen_seed
    if chose_seed:
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
    _switch_on(start_method, (start_method, chose_seed), _record_exactly)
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
    requirements.check_python()
    _switch_on(start_method, None, functools.partial(_record_late, may_be_importing=True))


def install_in_worker(
    start_method: str | None,
    hash_seed: str,
    has_children: bool,
    run_options: bootstrap.RunOptions | None,
) -> None:
    """Install in a new worker. A worker that can have no children records no baseline."""
    bootstrap.hash_seed.value = hash_seed
    _switch_on(start_method, run_options, _record_exactly if has_children else None)


def ensure_baseline(*, from_start: bool) -> None:
    """Record and follow the libraries, for `check`, even if every start is a real fork."""
    if not bootstrap.takes_snapshots(_method.value):
        _record_baseline(is_exact=from_start)
        _follow_imports()


def _record_baseline(*, is_exact: bool, may_be_importing: bool = False) -> None:
    """Wrap and record the loaded libraries. `is_exact`: none of the program's code has run."""
    from .._libraries import importing, recorded_calls, recorded_opens

    recorded_opens.watch_loaded_modules()
    recorded_calls.wrap_loaded_setters(importing.is_importing)
    in_progress = lazy_install.imports_in_progress() if may_be_importing else []
    if (outermost := next(filter(importing.is_of_library, in_progress), None)) is None:
        importing.catch_up(is_exact=is_exact)
    else:
        lazy_install.after_import(outermost, importing.join_import(outermost))


_record_exactly = functools.partial(_record_baseline, is_exact=True)
_record_late = functools.partial(_record_baseline, is_exact=False)


def _follow_imports() -> None:
    from .._libraries import importing

    imports.watch(importing.observe_import)
    record = functools.partial(recorders.record_torch_libraries, importing.is_importing)
    imports.when_imported("torch", record)
    if sys.platform == "win32":
        from .._libraries import module_code

        module_code.record()


def _switch_on(
    start_method: str | None,
    run_options: bootstrap.RunOptions | None,
    record_baseline: Callable[[], None] | None,
) -> None:
    _undo_patches()  # Start from stock, since an earlier install may have had another method.
    _installed.value, _method.value = True, start_method
    imports.watch()  # For the callbacks of `when_imported`.
    if bootstrap.takes_snapshots(start_method):
        if record_baseline is not None:
            record_baseline()
            _follow_imports()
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

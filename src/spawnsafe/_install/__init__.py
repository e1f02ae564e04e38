"""Switches spawnsafe on and off for the whole process.

The program calls `install`, `spawnsafe run` calls `install_at_startup`, an enabled environment
calls `install_during_import`, and a new worker calls `install_in_worker`. Each first records the
*baseline*: what the libraries imported so far hold. Only a process that takes snapshots needs a
baseline, so `importing`, which records it, is imported late.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable

from .. import _state
from .._adapters import recorders
from .._compat import imports, lazy_install, monkeypatch, mp, requirements
from .._launch import bootstrap
from . import patches

_installed = _state.Value(False)
_method: _state.Value[str | None] = _state.Value(None)
_tool_patches: list[Callable[[], None]] = _state.container([])


def install(start_method: str | None = None) -> None:
    """Make multiprocessing's default context, and "fork", give fork's results on every platform.

    With no `start_method`, real fork stays in use where Python uses it. With "spawn" or
    "forkserver", the program's process never forks. Calling this again changes nothing, unless
    it names another method. Call it before creating locks and queues.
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
        from .._libraries import importing, recorded_opens

        recorded_opens.watch_loaded_modules()
        importing.catch_up()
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
    lazy_install.cancel()
    monkeypatch.undo_all()
    imports.unwatch()
    _installed.value, _method.value = False, None


def install_at_startup(start_method: str | None, chosen_seed: str | None) -> None:
    """Install for `spawnsafe run`, before any of the program's code has run."""
    from .._libraries import importing

    requirements.check_python()
    # Hide a hash seed that `run` chose from `os.environ`, but let subprocesses inherit it.
    chose_seed = chosen_seed is not None and os.environ.get("PYTHONHASHSEED") == chosen_seed
    if chose_seed:
        del os.environ["PYTHONHASHSEED"]
        os.putenv("PYTHONHASHSEED", bootstrap.hash_seed.value)
    importing.catch_up(is_exact=True)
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
    from .._libraries import importing, recorded_opens

    requirements.check_python()
    recorded_opens.watch_loaded_modules()
    outermost = next(filter(importing.is_of_library, lazy_install.imports_in_progress()), None)
    if outermost is None:
        importing.catch_up()
    else:
        lazy_install.after_import(outermost, importing.join_import(outermost))
    _switch_on(start_method, None)


def install_in_worker(
    start_method: str | None,
    hash_seed: str,
    has_children: bool,
    run_options: bootstrap.RunOptions | None,
) -> None:
    """Install in a new worker. A worker that can have no children records no baseline."""
    bootstrap.hash_seed.value = hash_seed
    if has_children:
        from .._libraries import importing, recorded_opens

        recorded_opens.watch_loaded_modules()
        importing.catch_up(is_exact=True)
    _switch_on(start_method, run_options, watch=has_children)


def _switch_on(
    start_method: str | None, run_options: bootstrap.RunOptions | None, *, watch: bool = True
) -> None:
    uninstall()  # Start from stock, since an earlier install may have had another method.
    _installed.value, _method.value = True, start_method
    if watch:
        from .._libraries import importing

        imports.watch(importing.observe_import)
        record = functools.partial(recorders.record_torch_libraries, importing.is_importing)
        imports.when_imported("torch", record)
        if sys.platform == "win32":
            from .._libraries import module_code

            module_code.record()
    else:
        imports.watch()  # Record nothing, but still call the `when_imported` callbacks.
    patches.patch_os()
    imports.when_imported("http.client", recorders.mark_default_tls_contexts)
    imports.when_imported("_sqlite3", recorders.record_sqlite_calls)
    imports.when_imported("torch.utils.data.dataloader", patches.patch_data_loader)
    if run_options is not None:
        patches.pass_on_to_subprocesses(run_options)
    mp.when_imported(functools.partial(patches.patch_package, method=start_method))
    for patch in _tool_patches:
        patch()
    if sys.flags.inspect or hasattr(sys, "ps1") or sys.argv == [""]:  # Python's own prompt.
        from .._notebook import cell_source

        cell_source.follow_prompt()

"""Checks that CPython has the private names on which spawnsafe relies, and says so if it does not.

`install()`, `get_context()` and each start call `check_python`. It looks only at the modules that
are imported already, and at each of them once. Only when a name is missing does it import the
others, so that one message lists every missing name. `_adapters/torch_names.py` has torch's names.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from .. import _state
from .._errors import NotCarriedWarning

_PYTHONS, _TORCHES = "CPython 3.10 to 3.15", "torch 2.1 to 2.16"
# `BaseProcess._bootstrap` calls one of these. See `mp.bootstrap`.
_BEFORE_RUN = "_after_fork" if sys.version_info >= (3, 10, 6) else "_run_after_forkers"
_STARTING_ALL = "_launch_processes _spawn_process _safe_to_dynamically_spawn_children"
# By module: its globals, and the methods and attributes of its classes.
_NAMES = {
    "sys": "_getframe _current_frames _current_exceptions",
    "_abc": "_abc_init _abc_register _get_dump _reset_registry _reset_caches",
    "atexit": "_clear _run_exitfuncs",
    "importlib._bootstrap": "_load_unlocked _initializing _module_locks owner",
    "threading": "_shutdown _target _waiters",
    "subprocess": "_args_from_interpreter_flags _execute_child",
    "multiprocessing.context": "_concrete_contexts _default_context _actual_context _name _Popen",
    "multiprocessing.process": (
        "_bootstrap _target _args _kwargs _config _identity _name _popen _Popen _children"
        f" _current_process _parent_process {_BEFORE_RUN}"
    ),
    "multiprocessing.reduction": "_extra_reducers",
    "multiprocessing.util": (
        "_afterfork_registry _run_after_forkers _finalizer_registry _exit_function _exiting"
        " _flush_std_streams _remove_temp_dir _callback _weakref _key _args"
    ),
    "multiprocessing.spawn": "_main _inheriting",
    "multiprocessing.connection": "_ConnectionBase _ForkingPickler _handle",
    "multiprocessing.synchronize": "_semlock _rebuild _cleanup",
    "multiprocessing.queues": (
        "_reader _writer _rlock _wlock _sem _reset _poll _recv_bytes _thread _feed _ForkingPickler"
    ),
    "multiprocessing.pool": (
        "_inqueue _outqueue _quick_put _quick_get _cache _pool _processes _state _change_notifier"
        " _repopulate_pool _handle_workers _get_sentinels _map_async _job _event _set _success"
        " _value _callback _error_callback _number_left _cond _items _index _length"
    ),
    "multiprocessing.managers": "_run_server _address_to_local",
    "multiprocessing.sharedctypes": "_wrapper",
    "multiprocessing.resource_tracker": "_resource_tracker _fd _pid",
    "concurrent.futures.process": (
        "_process_worker _CallItem _ResultItem _ExceptionWithTraceback _RemoteTraceback"
        " _ExecutorManagerThread wait_result_broken_or_wakeup terminate_broken _global_shutdown"
        " _call_queue _result_queue _processes _max_workers _pending_work_items _broken"
        " _mp_context _shutdown_thread _adjust_process_count _executor_manager_thread"
        f" _executor_manager_thread_wakeup {_STARTING_ALL if sys.version_info >= (3, 11) else ''}"
    ),
}
_unchecked = _state.container(set(_NAMES))


def check_python() -> None:
    """Raise RuntimeError if an imported module of the standard library lacks a name we need."""
    for name in [name for name in _unchecked.copy() if name in sys.modules]:
        if _missing_from(name):
            for other in _NAMES:
                __import__(other)
            missing = [f"{module}.{one}" for module in _NAMES for one in _missing_from(module)]
            raise _unsupported(f"Python {sys.version.split()[0]}", missing, _PYTHONS)
        _unchecked.discard(name)


def _missing_from(name: str) -> list[str]:
    module = sys.modules[name]
    if type(module) is not ModuleType:  # The program has put a mock there.
        return []
    missing = set(_NAMES[name].split()).difference(vars(module), _names_in_definitions(module))
    # The module may be half imported, or patched by the program. So its own code has the last word.
    get_code = getattr(vars(module).get("__loader__"), "get_code", None)
    if missing and get_code and module.__spec__ and (code := get_code(module.__spec__.name)):
        missing.difference_update(_names_in_code(code))
    return sorted(missing)


def _names_in_definitions(module: ModuleType) -> Iterator[str]:
    """Yield the members of a module's classes, and the names that its functions and methods use."""
    values = list(vars(module).values())
    for cls in [value for value in values if issubclass(type(value), type)]:
        members = vars(cls).copy()
        yield from members
        values += members.values()
    for value in values:
        if type(value) is FunctionType:
            yield from value.__code__.co_names


def _names_in_code(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in_code(constant)
        elif type(constant) is str:  # As in `getattr(process, "_inheriting", False)`.
            yield constant


def is_compiled_by_nuitka() -> bool:
    """Whether the program's functions are machine code, which cannot be sent to a worker."""
    return "__compiled__" in getattr(sys.modules.get("__main__"), "__dict__", ())


def warn_of_nuitka(start_method: str | None) -> None:
    """Say that spawnsafe stays off, unless workers are forked anyway. Call it from the API."""
    import multiprocessing
    import warnings

    if start_method is not None or multiprocessing.get_all_start_methods()[0] != "fork":
        message = (
            "The program's state does not reach its workers.\n"
            "  Nuitka has compiled its functions, which therefore cannot be sent. spawnsafe stays"
            " off, and workers start as Python starts them.\n"
            "  Freeze it with PyInstaller or cx_Freeze, or mend what `spawnsafe check` finds in"
            " its source."
        )
        warnings.warn(message, NotCarriedWarning, stacklevel=3)


def unsupported_torch(missing: list[str]) -> RuntimeError:
    """Return the error for a torch that lacks some names."""
    version = getattr(sys.modules.get("torch"), "__version__", "")
    return _unsupported(f"torch {version}", missing, _TORCHES)


def _unsupported(subject: str, missing: list[str], supported: str) -> RuntimeError:
    return RuntimeError(
        f"spawnsafe does not work with {subject}.\n"
        f"  It relies on these private names, which are missing: {', '.join(missing)}.\n"
        f"  Upgrade spawnsafe, or use {supported}. SPAWNSAFE_DISABLE=1 runs the program without it."
    )

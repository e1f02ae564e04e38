"""Settings that modules of the standard library keep in C, or build on first use."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .._compat import imports, interpreter
from .._inspect.names import look_up, name_of
from .._inspect.ownership import is_user_object
from .._libraries.paths import deny
from .._pickling.references import is_redirection, relayed_streams
from .registry import register

# SECTION: What the standard library keeps about the running process, and which so stays behind.


deny(
    "The interpreter keeps these for itself, and makes them again on demand.",
    "*",
    *("__warningregistry__", "__slotnames__", "_abc_impl", "__annotations_cache__"),
    *("__spec__", "__loader__", "__builtins__", "__cached__"),
)
deny(
    "The launcher gives a worker the parent's.",
    "sys",
    *("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__"),
    *("path", "argv", "orig_argv", "modules", "dont_write_bytecode"),
)
deny(
    "They describe the parent's prompt, or what it is doing just now.",
    "sys",
    *("last_exc", "last_type", "last_value", "last_traceback", "ps1", "ps2", "ps3"),
    *("__interactivehook__", "_baserepl"),
)
deny("Their adapter carries them.", "warnings", "filters", "onceregistry", "_onceregistry")
deny("Their adapter carries them.", "_warnings")
deny("Their adapter carries them.", "_py_warnings", "filters", "onceregistry", "_filters_version")
deny("A list that records warnings is read by the parent alone.", "warnings", "_showwarnmsg_impl")
deny("The launcher gives a worker the parent's.", os.name, "environ")
deny("It sets a worker up by itself.", "site")
deny("Its adapter carries the one that can change.", "sys", "flags")
deny("Fork seeds it anew.", "random", "_inst")
deny("Fork seeds it anew.", "tempfile", "_name_sequence")
deny("They belong to the parent's clock.", "uuid", "_last_timestamp")
deny("A worker asks the system again, and gets the same.", "platform", "_uname_cache")
deny("They are the parent's children.", "subprocess", "_active")
deny("A forked worker runs no finaliser at its exit.", "weakref", "finalize")
deny(
    "They describe the parent's threads, which do not continue in a worker.",
    "threading",
    *("_active", "_limbo", "_dangling", "_main_thread", "_shutdown_locks", "_threading_atexits"),
    *("_SHUTTING_DOWN", "_counter", "_thread_local_info", "_shutdown"),
)
deny(
    "They describe the parent's threads and workers.",
    "concurrent.futures",
    *("thread._threads_queues", "thread.ThreadPoolExecutor._counter", "process._threads_wakeups"),
    *("process._system_limits_checked", "process._system_limited"),
)
deny(
    "They describe the parent's event loop.",
    "asyncio",
    *("tasks", "events._running_loop", "events.BaseDefaultEventLoopPolicy._local"),
    *("events._BaseDefaultEventLoopPolicy._local",),
)
deny("They describe the parent's event loop.", "_asyncio")
for _package in ("multiprocessing", "multiprocess"):
    deny(
        "The launcher sets a worker's up, as multiprocessing does after a fork.",
        _package,
        *("process", "util", "context", "spawn", "heap", "connection", "forkserver"),
        *("resource_tracker", "resource_sharer", "synchronize", "queues", "pool.job_counter"),
        *("sharedctypes", "popen_fork", "popen_spawn_posix", "popen_spawn_win32"),
        *("managers.BaseProxy._address_to_local", "managers.MakeProxyType"),
        *("reduction.ForkingPickler.dumps", "reduction.ForkingPickler.reducer_override"),
    )
    deny("The launcher sets a worker's up.", f"{_package}.dummy")
for _module in (
    "_frozen_importlib",
    "_frozen_importlib_external",
    "importlib._bootstrap",
    "zipimport",
):
    deny("They describe the parent's imports.", _module)

_REFILLED = "It is a cache, which a worker fills again with equal values."
deny(_REFILLED, "sys", "path_importer_cache", "_cached_windows_version")
deny(_REFILLED, "linecache")
deny(_REFILLED, "re", "_cache", "_cache2", "_compile_repl", "_compile_template")
deny(
    _REFILLED,
    "typing",
    "_caches",
    "_overload_registry",
    "_cleanups",
    "Generic.__class_getitem__",
    "_generic_class_getitem",
)
for _class in (
    "_TupleType",
    "_SpecialGenericAlias",
    "_SpecialForm",
    "_GenericAlias",
    "_LiteralSpecialForm",
    "_CallableType",
    "Annotated",
):
    deny(_REFILLED, f"typing.{_class}", "__getitem__", "__getitem_inner__", "__class_getitem__")
deny(_REFILLED, "encodings", "_cache")
deny(
    _REFILLED,
    "inspect",
    "modulesbyfile",
    "_filesbymodname",
    "_shadowed_dict_from_weakref_mro_tuple",
)
deny(_REFILLED, "_strptime")
deny(_REFILLED, "fnmatch")
deny(_REFILLED, "sysconfig", "_CONFIG_VARS", "_CONFIG_VARS_INITIALIZED")
deny(_REFILLED, "importlib.metadata")
deny(_REFILLED, "ctypes", "_c_functype_cache", "_win_functype_cache", "_pointer_type_cache")
deny(_REFILLED, "ctypes", "pythonapi", "cdll", "pydll", "windll", "oledll")
deny(_REFILLED, "_ctypes")
deny(_REFILLED, "unittest", "signals._results", "util")


# SECTION: The interpreter's own settings: limits, hooks, streams, signals and warnings.


_SETTINGS: tuple[tuple[Any, str, str], ...] = (
    (sys, "getrecursionlimit", "setrecursionlimit"),
    (sys, "getswitchinterval", "setswitchinterval"),
    (sys, "get_int_max_str_digits", "set_int_max_str_digits"),
    (sys, "getdlopenflags", "setdlopenflags"),
)


def _is_programs(callback: Any) -> bool:
    """Whether a callback is the program's own. A framework's would bring the framework along."""
    while type(callback) is functools.partial:
        callback = callback.func
    if type(callback) is MethodType:
        return is_user_object(callback.__func__) or is_user_object(callback.__self__)
    return is_user_object(callback)


def _capture_limits() -> tuple[Any, ...]:
    values = [getattr(owner, read, type(None))() for owner, read, _ in _SETTINGS]
    stack_size = threading.stack_size()  # Asking resets it.
    threading.stack_size(stack_size)
    return (
        values,
        stack_size,
        interpreter.collector_is_enabled(),
        gc.get_threshold(),
        sys.dont_write_bytecode,
    )


def _restore_limits(state: tuple[Any, ...]) -> None:
    values, stack_size, collecting, thresholds, sys.dont_write_bytecode = state
    for (owner, _, write), value in zip(_SETTINGS, values, strict=True):
        if value is not None:
            getattr(owner, write)(value)
    threading.stack_size(stack_size)
    gc.set_threshold(*thresholds)
    (gc.enable if collecting else gc.disable)()


def _forget_finders(_state: object = None) -> None:
    """Files may have come and gone, and `sys.path_hooks` may have changed."""
    sys.path_importer_cache.clear()


def _has_own_path_hooks() -> list[bool]:
    return [True for hook in sys.path_hooks if _is_programs(hook)]


def _capture_streams() -> list[tuple[str, Any, Any]]:
    captured = []
    for name in ("stdout", "stderr"):
        original, current = getattr(sys, f"__{name}__"), getattr(sys, name)
        options = None
        if type(original) is io.TextIOWrapper and name not in relayed_streams:
            fields = ("encoding", "errors", "line_buffering", "write_through")
            options = {field: getattr(original, field) for field in fields}
        redirected = current is None or is_redirection(current) or current is sys.__stderr__
        captured.append((name, options, [current] if redirected else []))
    return captured


def _restore_streams(captured: list[tuple[str, Any, Any]]) -> None:
    for name, options, redirection in captured:
        original = getattr(sys, f"__{name}__")
        if options is not None and type(original) is io.TextIOWrapper:
            changed = {k: v for k, v in options.items() if getattr(original, k) != v}
            with contextlib.suppress(OSError):  # It may ask a pipe for its position.
                original.reconfigure(**(options if "encoding" in changed else changed))
        for stream in redirection:
            setattr(sys, name, stream)


def _mark_streams() -> Callable[[], None]:
    streams, captured = (sys.stdout, sys.stderr), _capture_streams()

    def undo() -> None:
        sys.stdout, sys.stderr = streams
        _restore_streams(captured)

    return undo


def _capture_signals() -> dict[int, Any]:
    handlers: dict[int, Any] = {}
    for number, handler in interpreter.signal_handlers().items():
        plain = type(handler) is FunctionType and handler.__closure__ is None
        if plain or type(handler) in (int, BuiltinFunctionType) or _is_programs(handler):
            handlers[number] = handler
    return handlers


def _restore_signals(handlers: dict[int, Any]) -> None:
    present = interpreter.signal_handlers()
    for number, handler in handlers.items():
        if present[number] not in (handler, None):
            signal.signal(number, signal.Handlers(handler) if type(handler) is int else handler)


def _capture_warnings() -> list[Any]:
    """Name library categories, so that a filter does not make a worker import its library."""
    filters = []
    category: Any
    for action, message, category, module, line in list(warnings.filters):
        if (
            isinstance(category, type)
            and look_up(*name_of(category)) is category
            and not is_user_object(category)
        ):
            category = "{}:{}".format(*name_of(category))
        filters.append((action, message, category, module, line))
    return filters


def _restore_warnings(filters: list[Any]) -> None:
    def apply() -> None:
        present = []
        for action, message, category, module, line in filters:
            found = look_up(*category.split(":")) if type(category) is str else category
            if isinstance(found, (type, tuple)):
                present.append((action, message, found, module, line))
        newer = [entry for entry in warnings.filters if entry not in present and applied]
        warnings.resetwarnings()
        warnings.filters.extend([*newer, *present])  # type: ignore[attr-defined]

    applied = False
    apply()
    applied = True
    for library in {entry[2].split(":")[0] for entry in filters if type(entry[2]) is str} - set(
        sys.modules
    ):
        imports.when_imported(library, apply)


register("sys", _capture_limits, _restore_limits)
register("sys", _has_own_path_hooks, _forget_finders, lambda: _forget_finders)
register("sys", _capture_streams, _restore_streams, _mark_streams)
register("signal", _capture_signals, _restore_signals)
register("warnings", _capture_warnings, _restore_warnings)

_DIALECT = (
    "delimiter quotechar escapechar doublequote skipinitialspace lineterminator quoting strict"
)


def dialect_options(dialect: object) -> dict[str, Any]:
    """Return the keywords that make a csv dialect again."""
    return {name: getattr(dialect, name) for name in _DIALECT.split()}


def _capture_csv() -> tuple[int, dict[str, Any]]:
    csv = sys.modules["csv"]
    dialects = {name: dialect_options(csv.get_dialect(name)) for name in csv.list_dialects()}
    return csv.field_size_limit(), dialects


def _restore_csv(state: tuple[int, dict[str, Any]]) -> None:
    csv = sys.modules["csv"]
    csv.field_size_limit(state[0])
    for name, options in state[1].items():
        csv.register_dialect(name, **options)


_CONTEXT = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _capture_decimal() -> list[tuple[dict[str, Any], list[str], list[str]]]:
    decimal = sys.modules["decimal"]
    return [
        (
            {name: getattr(context, name) for name in _CONTEXT},
            [signal.__name__ for signal, on in context.traps.items() if on],
            [signal.__name__ for signal, on in context.flags.items() if on],
        )
        for context in (decimal.DefaultContext, decimal.getcontext())
    ]


def _restore_decimal(state: list[tuple[dict[str, Any], list[str], list[str]]]) -> None:
    decimal = sys.modules["decimal"]
    contexts = (decimal.DefaultContext, decimal.getcontext())
    for context, (fields, traps, flags) in zip(contexts, state, strict=True):
        for name, value in fields.items():
            setattr(context, name, value)
        for condition in list(context.traps):
            context.traps[condition] = condition.__name__ in traps
            context.flags[condition] = condition.__name__ in flags


def _capture_locale() -> tuple[str, Any]:
    import locale

    return locale.setlocale(locale.LC_ALL), (time.tzname, time.timezone)


def _restore_locale(state: tuple[str, Any]) -> None:
    import locale

    if locale.setlocale(locale.LC_ALL) != state[0]:
        locale.setlocale(locale.LC_ALL, state[0])
    if (time.tzname, time.timezone) != state[1]:
        with contextlib.suppress(AttributeError):  # Windows has none.
            time.tzset()  # type: ignore[attr-defined,unused-ignore]


def _capture_socket() -> object:
    return sys.modules["socket"].getdefaulttimeout()


def _restore_socket(timeout: float | None) -> None:
    sys.modules["socket"].setdefaulttimeout(timeout)


def _capture_tempfile() -> object:
    return sys.modules["tempfile"].tempdir


def _restore_tempfile(folder: str | None) -> None:
    sys.modules["tempfile"].tempdir = folder  # type: ignore[attr-defined]


def _capture_faulthandler() -> object:
    return sys.modules["faulthandler"].is_enabled()


def _restore_faulthandler(enabled: bool) -> None:
    if enabled and sys.__stderr__ is not None:
        sys.modules["faulthandler"].enable(sys.__stderr__)


register("csv", _capture_csv, _restore_csv)
register("decimal", _capture_decimal, _restore_decimal)
register("faulthandler", _capture_faulthandler, _restore_faulthandler)
register("socket", _capture_socket, _restore_socket)
register("sys", _capture_locale, _restore_locale)
register("tempfile", _capture_tempfile, _restore_tempfile)
deny("Its adapter carries them.", "_csv", "_dialects")
deny("Its adapter carries it.", "decimal", "DefaultContext")
deny("Its adapter carries them.", "time", "tzname", "timezone", "altzone", "daylight")

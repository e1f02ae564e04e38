"""The adapter for the standard library's settings in C, and the list of what stays behind.

`_capture_*` runs in the parent, `_restore_*` in a worker, and `_make_undo_*` in a reusable
DataLoader worker. `deny` keeps the changes to a module's globals from being carried. Every worker
loads this file, so a module that the program may not use is taken from `sys.modules`.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
import io
import os
import signal
import sys
import threading
import time
import warnings
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .._compat import imports, interpreter, signals
from .._compat.layout import namespace_of, set_class
from .._inspect.names import look_up, name_of
from .._inspect.ownership import is_user_object
from .._libraries.paths import deny
from .._pickling.references import is_redirection, relayed_streams
from .registry import BY_ADAPTER, Undo, is_imported, nothing_to_undo, register

# --- The interpreter: limits, path hooks, streams, signals and warnings ---

_SYS_ACCESSORS = (  # Some are missing on some platforms and versions.
    ("getrecursionlimit", "setrecursionlimit"),
    ("get_int_max_str_digits", "set_int_max_str_digits"),
    ("getdlopenflags", "setdlopenflags"),
)


def _is_user_callback(callback: Any) -> bool:
    """Whether a callback is user code. A framework's would make the worker import the framework."""
    while type(callback) is functools.partial:
        callback = callback.func
    if type(callback) is MethodType:
        return is_user_object(callback.__func__) or is_user_object(callback.__self__)
    return is_user_object(callback)


def thread_stack_size() -> int:
    """Return the stack size of new threads. To read it resets it, so it is set again."""
    size = threading.stack_size()
    threading.stack_size(size)
    return size


def _capture_limits() -> tuple[Any, ...]:
    values = [getattr(sys, getter, lambda: None)() for getter, _ in _SYS_ACCESSORS]
    stack_size = thread_stack_size()
    collecting = interpreter.collector_is_enabled()
    interval = interpreter.switch_interval()
    collector = (collecting, gc.get_threshold(), gc.get_debug())
    return values, stack_size, interval, collector, sys.dont_write_bytecode


def _restore_limits(state: tuple[Any, ...]) -> None:
    values, stack_size, interval, (collecting, thresholds, debug), sys.dont_write_bytecode = state
    for (_, setter), value in zip(_SYS_ACCESSORS, values, strict=True):
        if value is not None:
            getattr(sys, setter)(value)
    threading.stack_size(stack_size)
    sys.setswitchinterval(interval)
    gc.set_threshold(*thresholds)
    gc.set_debug(debug)
    (gc.enable if collecting else gc.disable)()


def _forget_finders(_state: object = None) -> None:
    """Drop the cached finders, which predate the present files and `sys.path_hooks`."""
    sys.path_importer_cache.clear()


def _capture_path_hooks() -> list[bool]:
    """Return [], for "nothing to do", unless the user added a hook. Hooks travel with `sys`."""
    return [True for hook in sys.path_hooks if _is_user_callback(hook)]


def _capture_streams() -> list[tuple[str, Any, Any]]:
    """Return each stream's name, its options, and a list with its replacement if it has one."""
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
            with contextlib.suppress(OSError):  # `reconfigure` may call `tell` on a pipe.
                original.reconfigure(**(options if "encoding" in changed else changed))
        for stream in redirection:
            setattr(sys, name, stream)


def _make_undo_for_streams() -> Undo:
    streams, captured = (sys.stdout, sys.stderr), _capture_streams()

    def undo() -> None:
        sys.stdout, sys.stderr = streams
        _restore_streams(captured)

    return undo


def _always_travels(handler: Any) -> bool:
    is_plain = type(handler) is FunctionType and handler.__closure__ is None
    return is_plain or type(handler) in (int, BuiltinFunctionType) or _is_user_callback(handler)


def _capture_signals() -> dict[int, Any]:
    handlers = signals.handlers().items()
    return {number: handler for number, handler in handlers if _always_travels(handler)}


def library_signal_handlers() -> dict[int, Any]:
    """Return libraries' closures and methods, about which `_snapshot.signal_handlers` decides."""
    handlers = (item for item in signals.handlers().items() if callable(item[1]))
    return {number: handler for number, handler in handlers if not _always_travels(handler)}


def _restore_signals(handlers: dict[int, Any]) -> None:
    present = signals.handlers()
    for number, handler in handlers.items():
        if present[number] not in (handler, None):
            signal.signal(number, signal.Handlers(handler) if type(handler) is int else handler)


def _capture_warnings() -> tuple[Any, ...]:
    """Give a library's category as "module:name", so that a filter imports nothing in a worker."""
    filters = []
    category: Any
    for action, message, category, module, line in list(interpreter.warning_filters()):
        has_name = isinstance(category, type) and look_up(*name_of(category)) is category
        if has_name and not is_user_object(category):
            category = ":".join(name_of(category))
        filters.append((action, message, category, module, line))
    return tuple(filters)  # An empty list would stand for "nothing to do".


def _restore_warnings(filters: tuple[Any, ...]) -> None:
    _apply_filters(filters, keeps_others=False)
    modules = {category.split(":")[0] for _, _, category, _, _ in filters if type(category) is str}
    for module in modules - set(sys.modules):
        imports.when_imported(module, lambda: _apply_filters(filters, keeps_others=True))


def _apply_filters(filters: tuple[Any, ...], *, keeps_others: bool) -> None:
    """Install those of the parent's filters whose categories this worker has imported so far."""
    usable = []
    for action, message, category, module, line in filters:
        resolved = look_up(*category.split(":")) if type(category) is str else category
        if isinstance(resolved, (type, tuple)):
            usable.append((action, message, resolved, module, line))
    active = interpreter.warning_filters()
    others = [entry for entry in active if keeps_others and entry not in usable]
    warnings.resetwarnings()
    active.extend([*others, *usable])


def _capture_thread_name() -> str:
    """The thread that forks becomes the child's main thread, and keeps its name."""
    return threading.current_thread().name


def _restore_thread_name(name: str) -> None:
    if threading.current_thread().name != name:  # From Python 3.14, this renames it for `ps` too.
        threading.current_thread().name = name


def _capture_module_classes() -> list[tuple[str, type]]:
    """Return the libraries' modules whose `__class__` the program has set to one of its own."""
    unusual = (item for item in sys.modules.copy().items() if type(item[1]) is not ModuleType)
    return [
        (name, type(module))
        for name, module in unusual
        if is_user_object(type(module)) and namespace_of(module).get("__spec__") is not None
        if is_imported(name)
    ]


def _restore_module_classes(classes: list[tuple[str, type]]) -> None:
    def assign(name: str, cls: type) -> None:
        set_class(sys.modules[name], cls)

    for name, cls in classes:
        imports.when_imported(name, functools.partial(assign, name, cls))


# An adapter for "sys" runs for every worker.
register("sys", _capture_thread_name, _restore_thread_name)
register("sys", _capture_module_classes, _restore_module_classes, make_undo=nothing_to_undo)
register("sys", _capture_limits, _restore_limits)
register("sys", _capture_path_hooks, _forget_finders, make_undo=lambda: _forget_finders)
register("sys", _capture_streams, _restore_streams, make_undo=_make_undo_for_streams)
register("signal", _capture_signals, _restore_signals)
register("warnings", _capture_warnings, _restore_warnings)
deny(BY_ADAPTER, "sys", "flags")  # Only `int_max_str_digits` can change.
deny(BY_ADAPTER, "warnings", "filters", "onceregistry", "_onceregistry")
deny(BY_ADAPTER, "_py_warnings", "filters", "onceregistry", "_filters_version")
deny(BY_ADAPTER, "_warnings")

# --- csv, decimal, faulthandler, linecache, socket, locale, tempfile and tracemalloc ---

_DIALECT = (
    "delimiter quotechar escapechar doublequote skipinitialspace lineterminator quoting strict"
)
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def dialect_options(dialect: object) -> dict[str, Any]:
    """Return the keywords that make a csv dialect again."""
    return {name: getattr(dialect, name) for name in _DIALECT.split()}


def _capture_csv() -> tuple[int, dict[str, Any]]:
    csv = sys.modules["csv"]
    dialects = {name: dialect_options(csv.get_dialect(name)) for name in csv.list_dialects()}
    return csv.field_size_limit(), dialects


def _restore_csv(state: tuple[int, dict[str, Any]]) -> None:
    csv = sys.modules["csv"]
    size_limit, dialects = state
    csv.field_size_limit(size_limit)
    for name in set(csv.list_dialects()).difference(dialects):
        csv.unregister_dialect(name)
    for name, options in dialects.items():
        csv.register_dialect(name, **options)


def _capture_decimal() -> list[tuple[dict[str, Any], list[str], list[str]]]:
    decimal = sys.modules["decimal"]
    # A thread's first `getcontext` fixes its context, as a copy of the default. So ask in a copy.
    present = contextvars.copy_context().run(decimal.getcontext)
    return [
        (
            {name: getattr(context, name) for name in _DECIMAL_FIELDS},
            [condition.__name__ for condition, on in context.traps.items() if on],
            [condition.__name__ for condition, on in context.flags.items() if on],
        )
        for context in (decimal.DefaultContext, present)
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


def _capture_held_decimal_context() -> list[object]:
    """After `context = getcontext()`, the program's copy must be the worker's own context."""
    getcontext = sys.modules["decimal"].getcontext

    def references() -> int:
        return sys.getrefcount(getcontext())

    is_held = contextvars.copy_context().run(references) > contextvars.Context().run(references)
    return [contextvars.copy_context().run(getcontext)] if is_held else []


def _adopt_decimal_context(held: list[object]) -> None:
    sys.modules["decimal"].setcontext(*held)


def _capture_lines() -> list[tuple[str, Any]]:
    """Return linecache's entries that a worker could not read again. A lazy one has no lines."""
    entries = sys.modules["linecache"].cache.copy().items()
    return [(name, entry) for name, entry in entries if len(entry) == 4 and not _is_on_disk(*entry)]


def _is_on_disk(size: int, modified: float | None, _lines: list[str], path: str) -> bool:
    try:
        status = sys.modules[os.name].stat(path)  # The program may have mocked `os.stat`.
    except (OSError, ValueError):
        return False
    return modified is None or (size, modified) == (status.st_size, status.st_mtime)


def _restore_lines(entries: list[tuple[str, Any]]) -> None:
    sys.modules["linecache"].cache.update(entries)


def _make_undo_for_lines() -> Undo:
    """A worker that is used again must not keep a rewritten file's old lines."""
    clear: Undo = sys.modules["linecache"].cache.clear
    return clear


def _capture_locale() -> tuple[str, Any]:
    import locale

    return locale.setlocale(locale.LC_ALL), (time.tzname, time.timezone)


def _restore_locale(state: tuple[str, Any]) -> None:
    import locale

    name, time_zone = state
    if locale.setlocale(locale.LC_ALL) != name:
        try:
            locale.setlocale(locale.LC_ALL, name)
        except locale.Error:
            # Windows gives names such as "Turkish_Türkiye.1254" that it will not take back. The
            # parent can have got one only by asking for the user's default.
            if locale.setlocale(locale.LC_ALL, "") != name:
                raise
    if (time.tzname, time.timezone) != time_zone:
        with contextlib.suppress(AttributeError):  # Windows has no `tzset`.
            time.tzset()  # type: ignore[attr-defined,unused-ignore]


def _restore_socket(timeout: float | None) -> None:
    sys.modules["socket"].setdefaulttimeout(timeout)


def _restore_tempfile(folder: str | None) -> None:
    sys.modules["tempfile"].tempdir = folder  # type: ignore[attr-defined]


def _restore_faulthandler(enabled: bool) -> None:
    if enabled and sys.__stderr__ is not None:
        sys.modules["faulthandler"].enable(sys.__stderr__)
    else:
        sys.modules["faulthandler"].disable()


def _capture_tracemalloc() -> int:
    """Return how many frames are kept of each allocation, or 0 if none is traced."""
    tracemalloc = sys.modules["tracemalloc"]
    return int(tracemalloc.get_traceback_limit()) if tracemalloc.is_tracing() else 0


def _restore_tracemalloc(frames: int) -> None:
    if frames:
        sys.modules["tracemalloc"].start(frames)
    else:
        sys.modules["tracemalloc"].stop()


register("csv", _capture_csv, _restore_csv)
register("decimal", _capture_held_decimal_context, _adopt_decimal_context, make_undo=lambda: list)
register("decimal", _capture_decimal, _restore_decimal)
register("faulthandler", lambda: sys.modules["faulthandler"].is_enabled(), _restore_faulthandler)
register("linecache", _capture_lines, _restore_lines, make_undo=_make_undo_for_lines)
register("socket", lambda: sys.modules["socket"].getdefaulttimeout(), _restore_socket)
register("sys", _capture_locale, _restore_locale)
register("tempfile", lambda: sys.modules["tempfile"].tempdir, _restore_tempfile)
register("tracemalloc", _capture_tracemalloc, _restore_tracemalloc)
deny(BY_ADAPTER, "_csv", "_dialects")
deny(BY_ADAPTER, "decimal", "DefaultContext")
deny(BY_ADAPTER, "linecache")
deny(BY_ADAPTER, "time", "tzname", "timezone", "altzone", "daylight")

# --- What describes the running process, and so stays behind ---

_INTERNAL = "The interpreter keeps these for itself, and makes them again on demand."
deny(_INTERNAL, "*", "__warningregistry__", "__slotnames__", "_abc_impl", "__annotations_cache__")
deny(_INTERNAL, "*", "__spec__", "__loader__", "__builtins__", "__cached__")

_BY_LAUNCHER = "The launcher sets these up in a worker."
deny(_BY_LAUNCHER, "sys", "stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__")
deny(_BY_LAUNCHER, "sys", "path", "argv", "orig_argv", "modules", "dont_write_bytecode")
deny(_BY_LAUNCHER, os.name, "environ")
for _package in ("multiprocessing", "multiprocess"):
    deny(
        _BY_LAUNCHER,
        _package,
        *("process", "util", "context", "spawn", "heap", "connection", "forkserver", "dummy"),
        *("resource_tracker", "resource_sharer", "synchronize", "queues", "pool.job_counter"),
        *("sharedctypes", "popen_fork", "popen_spawn_posix", "popen_spawn_win32"),
        *("managers.BaseProxy._address_to_local", "managers.MakeProxyType"),
        *("reduction.ForkingPickler.dumps", "reduction.ForkingPickler.reducer_override"),
    )

_PROMPT = "They describe the parent's prompt, and its last exception."
deny(_PROMPT, "sys", "last_exc", "last_type", "last_value", "last_traceback")
deny(_PROMPT, "sys", "ps1", "ps2", "ps3", "__interactivehook__", "_baserepl")

_THREADS = "They describe the parent's threads and workers, which a worker does not have."
deny(_THREADS, "threading", "_active", "_limbo", "_dangling", "_main_thread", "_counter")
deny(_THREADS, "threading", "_shutdown", "_shutdown_locks", "_SHUTTING_DOWN")
deny(_THREADS, "threading", "_threading_atexits", "_thread_local_info")
deny(_THREADS, "concurrent.futures.thread", "_threads_queues", "ThreadPoolExecutor._counter")
deny(_THREADS, "concurrent.futures.process", "_threads_wakeups")
deny(_THREADS, "concurrent.futures.process", "_system_limits_checked", "_system_limited")

_LOOP = "They describe the parent's event loop."
deny(_LOOP, "asyncio", "tasks", "events._running_loop", "events.BaseDefaultEventLoopPolicy._local")
deny(_LOOP, "asyncio", "events._BaseDefaultEventLoopPolicy._local")  # Its name from Python 3.14.
deny(_LOOP, "_asyncio")

for _name in ("_frozen_importlib", "_frozen_importlib_external", "importlib._bootstrap"):
    deny("It describes the parent's imports.", _name)
deny("It describes the parent's imports.", "zipimport")
deny("A list that records warnings is read by the parent alone.", "warnings", "_showwarnmsg_impl")
deny("A worker's interpreter runs `site` for itself.", "site")
deny("A forked child reseeds this generator.", "random", "_inst")
deny("A forked child reseeds this generator.", "tempfile", "_name_sequence")
deny("This is the time of the parent's last `uuid1`.", "uuid", "_last_timestamp")
deny("A worker asks the system again, and gets the same answer.", "platform", "_uname_cache")
deny("These are the parent's child processes.", "subprocess", "_active")
deny("A forked worker runs no finaliser at its exit.", "weakref", "finalize")

_FROM_SETS = "They are made from a set, so each import words or orders them in its own way."
deny(_FROM_SETS, "tokenize", "StringPrefix", "String", "Triple", "ContStr", "PseudoExtras")
deny(_FROM_SETS, "tokenize", "PlainToken", "Token", "PseudoToken", "_prefix", "t", "u")
deny(_FROM_SETS, "tokenize", "endpats", "single_quoted", "triple_quoted")
deny("Cython's modules share their types here, as they are imported.", "_cython")

_CACHE = "It is a cache, which a worker fills again with equal values."
for _name in ("_strptime", "fnmatch", "importlib.metadata", "_ctypes"):
    deny(_CACHE, _name)
deny(_CACHE, "sys", "path_importer_cache", "_cached_windows_version")
deny(_CACHE, "re", "_cache", "_cache2", "_compile_repl", "_compile_template")
deny(_CACHE, "encodings", "_cache")
deny(_CACHE, "inspect", "modulesbyfile", "_filesbymodname", "_shadowed_dict_from_weakref_mro_tuple")
deny(_CACHE, "ctypes", "_c_functype_cache", "_win_functype_cache", "_pointer_type_cache")
deny(_CACHE, "ctypes", "pythonapi", "cdll", "pydll", "windll", "oledll")
deny(_CACHE, "unittest", "signals._results", "util")
deny(_CACHE, "typing", "_caches", "_overload_registry", "_cleanups")
deny(_CACHE, "typing", "Generic.__class_getitem__", "_generic_class_getitem")
for _name in (
    *("_TupleType", "_SpecialGenericAlias", "_SpecialForm", "_GenericAlias"),
    *("_LiteralSpecialForm", "_CallableType", "Annotated"),
):
    deny(_CACHE, f"typing.{_name}", "__getitem__", "__getitem_inner__", "__class_getitem__")
deny(_CACHE, "typing.Annotated", "_class_getitem_inner")

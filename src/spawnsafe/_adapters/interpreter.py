"""The interpreter's own settings: limits, hooks, streams, signals and warnings."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .._cpython import collector, imports, signals
from .._libraries.classification import is_users
from .._pickling.names import look_up, name_of
from .._pickling.streams import is_redirection, relayed
from . import register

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
        return is_users(callback.__func__) or is_users(callback.__self__)
    return is_users(callback)


def _capture_limits() -> tuple[Any, ...]:
    values = [getattr(owner, read, type(None))() for owner, read, _ in _SETTINGS]
    stack_size = threading.stack_size()  # Asking resets it.
    threading.stack_size(stack_size)
    return values, stack_size, collector.is_enabled(), gc.get_threshold(), sys.dont_write_bytecode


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
        if type(original) is io.TextIOWrapper and name not in relayed:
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
    for number, handler in signals.handlers().items():
        plain = type(handler) is FunctionType and handler.__closure__ is None
        if plain or type(handler) in (int, BuiltinFunctionType) or _is_programs(handler):
            handlers[number] = handler
    return handlers


def _restore_signals(handlers: dict[int, Any]) -> None:
    present = signals.handlers()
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
            and not is_users(category)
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

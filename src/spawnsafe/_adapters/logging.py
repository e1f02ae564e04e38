"""The adapter for logging: the tree of loggers, with their levels, filters and handlers.

A logger that is in the baseline travels as its library's other state does. This adapter carries the
rest: the loggers that no import has made. `_capture` runs in the parent, `_restore` in a worker,
and `_make_undo` in a reusable DataLoader worker.
"""

from __future__ import annotations

import functools
import itertools
import logging
import warnings
from typing import Any

from .._compat import imports
from .._compat.records import NamedTuple
from .._errors import NotCarriedWarning
from .._inspect import graph
from .._inspect.ownership import is_user_object
from .._libraries import baseline
from .._libraries.paths import deny
from .._pickling import placeholder
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import Call, Recipe, reducer
from .registry import BY_ADAPTER, Undo, register

_logging: Any = logging  # For its private names.
_SWITCHES = ("raiseExceptions", "logThreads", "logProcesses", "logMultiprocessing", "_startTime")
# A logger's attributes that `getLogger` sets, or that `_LoggerState` has fields for.
_STRUCTURE = ("name", "parent", "manager", "handlers", "filters", "_cache")
_IPYTHON_LOGGERS = ("IPKernelApp", "TerminalIPythonApp")


class _LoggerState(NamedTuple):
    name: str
    cls: type | None  # Given only if the class is the user's.
    attributes: list[tuple[str, Any]]
    filters: list[Any]
    handlers: list[Any]


@reducer(logging.Logger)
def _reduce_logger(logger: logging.Logger, _attachments: object) -> Recipe:
    if logger is logging.root:
        return Recipe(logging.getLogger, ("",), attributes=False)
    if logging.root.manager.loggerDict.get(logger.name) is logger:
        return Recipe(logging.getLogger, (logger.name,), attributes=False)
    return Recipe(make_empty, (type(logger),))


@reducer(logging.Handler)
def _reduce_handler(handler: logging.Handler, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(handler),), [Call(_register_handler, handler)])


def _register_handler(handler: Any) -> None:
    """Do as `Handler.__init__` does, so that `shutdown` and a look-up by name find the copy."""
    if isinstance(handler, logging.Handler):  # It may have become a placeholder.
        _logging._addHandlerRef(handler)
        if vars(handler).get("_name"):
            _logging._handlers[vars(handler)["_name"]] = handler


def _state_of(logger: logging.Logger) -> _LoggerState:
    return _LoggerState(
        "" if logger is logging.root else logger.name,
        type(logger) if is_user_object(logger) else None,
        [pair for pair in graph.attributes(logger) if pair[0] not in _STRUCTURE],
        logger.filters[:],
        logger.handlers[:],
    )


def _module_settings() -> tuple[Any, ...]:
    return (
        dict(_logging._levelToName),
        dict(_logging._nameToLevel),
        {name: getattr(logging, name) for name in _SWITCHES},
        logging.root.manager.disable,
        _logging._warnings_showwarning is not None,
    )


def _restore_module_settings(settings: tuple[Any, ...]) -> None:
    names_by_level, levels_by_name, switches, disabled_level, captures_warnings = settings
    _logging._levelToName.update(names_by_level)
    _logging._nameToLevel.update(levels_by_name)
    vars(logging).update(switches)
    logging.captureWarnings(captures_warnings)
    logging.disable(disabled_level)  # This also clears each logger's cache of levels.


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _capture() -> tuple[Any, ...]:
    hooks = [logging.getLoggerClass(), logging.getLogRecordFactory()]
    unrecorded = (logger for logger in _loggers() if baseline.holder_of(logger) is None)
    # Plain tuples: a `_LoggerState` would make every worker import this file, and logging.
    loggers = [tuple(_state_of(each)) for each in unrecorded if each.name not in _IPYTHON_LOGGERS]
    return loggers, _module_settings(), [hook if is_user_object(hook) else None for hook in hooks]


def _restore_logger(state: _LoggerState) -> None:
    logger = logging.getLogger(state.name)
    if state.cls is not None:
        logger.__class__ = state.cls
    set_attributes(logger, state.attributes)
    for parts in (state.filters, state.handlers):  # Each record would make a placeholder raise.
        for lost in filter(placeholder.is_placeholder, parts):
            name = f"A handler or filter of the logger {logger.name!r}"
            message = placeholder.obstacle_of(lost).message(name)
            warnings.warn(message, NotCarriedWarning, stacklevel=1)
        parts[:] = itertools.filterfalse(placeholder.is_placeholder, parts)
    logger.filters, logger.handlers = state.filters[:], state.handlers[:]


def _restore(state: tuple[Any, ...]) -> None:
    loggers, settings, (logger_class, record_factory) = state
    for logger in map(_LoggerState._make, loggers):
        _restore_logger(logger)
        library = logger.name.partition(".")[0]
        if library and not imports.is_loaded(library):  # Its import will set the logger up afresh.
            imports.when_imported(library, functools.partial(_restore_logger, logger))
    _restore_module_settings(settings)
    if logger_class is not None:
        logging.setLoggerClass(logger_class)
    if record_factory is not None:
        logging.setLogRecordFactory(record_factory)


def _copy_attributes(logger: logging.Logger) -> dict[str, Any]:
    state = {k: v for k, v in vars(logger).items() if k not in ("parent", "manager", "_cache")}
    return {**state, "handlers": logger.handlers[:], "filters": logger.filters[:]}


def _make_undo() -> Undo:
    before = {logger.name: (type(logger), _copy_attributes(logger)) for logger in _loggers()}
    settings = _module_settings()
    logger_class, record_factory = logging.getLoggerClass(), logging.getLogRecordFactory()

    def undo() -> None:
        logging.setLoggerClass(logger_class)
        logging.setLogRecordFactory(record_factory)
        for logger in _loggers():
            if logger.name in before:
                logger.__class__, state = before[logger.name]
            elif baseline.holder_of(logger) is not None:  # It was set up by a later import.
                state = _copy_attributes(logger)
            else:
                logger.__class__, state = (
                    logger_class,
                    _copy_attributes(logging.Logger(logger.name)),
                )
            vars(logger).update(state, handlers=state["handlers"][:], filters=state["filters"][:])
        _restore_module_settings(settings)

    return undo


register("logging", _capture, _restore, make_undo=_make_undo)
_REGISTERED = "`_register_handler` adds each handler to these tables as a worker loads it."
deny(_REGISTERED, "logging", "_handlers", "_handlerList", "_at_fork_reinit_lock_weakset")
deny(BY_ADAPTER, "logging", "_startTime")
deny("A worker's logging recomputes these.", "logging", "Logger._cache", "Logger.parent")

"""logging: the tree of loggers, with their levels, filters and handlers.

Those that a library's import was seen to make are in the baseline, and travel as its state does.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from .._compat import imports
from .._compat.layout import module_name_of
from .._compat.records import NamedTuple
from .._inspect import graph
from .._inspect.ownership import is_user_object, recorded_late
from .._libraries import baseline
from .._libraries.paths import deny
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import Call, Recipe, reducer
from .registry import register

# SECTION: The private state of the logging module.


_logging: Any = logging
_SWITCHES = ("raiseExceptions", "logThreads", "logProcesses", "logMultiprocessing", "_startTime")


def module_settings() -> tuple[Any, ...]:
    """Return the level names, the switches, the disabled level and whether warnings are logged."""
    return (
        dict(_logging._levelToName),
        dict(_logging._nameToLevel),
        {name: getattr(logging, name) for name in _SWITCHES},
        logging.root.manager.disable,
        _logging._warnings_showwarning is not None,
    )


def restore_module_settings(settings: tuple[Any, ...]) -> None:
    """Apply what `module_settings` returned."""
    by_level, by_name, switches, disabled, captures_warnings = settings
    _logging._levelToName.update(by_level)
    _logging._nameToLevel.update(by_name)
    vars(logging).update(switches)
    logging.captureWarnings(captures_warnings)
    logging.disable(disabled)  # This also clears each logger's cache of levels.


def adopt_handler(handler: Any) -> None:
    """Enter a copied handler in logging's books, so that `shutdown` and its name find it."""
    if isinstance(handler, logging.Handler):
        _logging._addHandlerRef(handler)
        if vars(handler).get("_name"):
            _logging._handlers[vars(handler)["_name"]] = handler


_TREE = ("name", "parent", "manager", "handlers", "filters", "_cache")
_STOCK = ("logging", "builtins")
_OF_SHELLS = ("IPKernelApp", "TerminalIPythonApp")


class _LoggerState(NamedTuple):
    name: str
    cls: type | None
    attributes: list[tuple[str, Any]]
    filters: list[Any]
    handlers: list[Any]  # A handler that its library makes stands here as the name of its type.
    keeps_filters: bool  # Whether those that its library gives it are left out of `filters`.


def _is_registered(logger: logging.Logger) -> bool:
    return logger is logging.root or logging.root.manager.loggerDict.get(logger.name) is logger


@reducer(logging.Logger)
def _reduce_logger(logger: logging.Logger, _attachments: object) -> Recipe:
    if not _is_registered(logger):
        return Recipe(make_empty, (type(logger),))
    return Recipe(logging.getLogger, ("" if logger is logging.root else logger.name,), (), False)


@reducer(logging.Handler)
def _reduce_handler(handler: logging.Handler, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(handler),), [Call(adopt_handler, handler)])


def _is_libraries(part: Any) -> bool:
    """Guess whether a library gave its own logger this handler, as it will again."""
    formatter = getattr(part, "formatter", None)
    if is_user_object(part) or is_user_object(formatter):
        return False
    kinds = (type(part), type(formatter))
    custom = any(module_name_of(kind).partition(".")[0] not in _STOCK for kind in kinds)
    return custom or type(part) is logging.NullHandler


def _state_of(logger: logging.Logger) -> _LoggerState:
    theirs = logger.name.partition(".")[0] in recorded_late

    def comes_again(handler: logging.Handler) -> bool:
        return theirs and (id(handler) in baseline.holders or _is_libraries(handler))

    attributes = [pair for pair in graph.attributes(logger) if pair[0] not in _TREE]
    return _LoggerState(
        "" if logger is logging.root else logger.name,
        type(logger) if is_user_object(logger) else None,
        [pair for pair in attributes if not theirs or graph.is_plain(pair[1])],
        [item for item in logger.filters if not theirs or is_user_object(item)],
        [type(h).__name__ if comes_again(h) else h for h in logger.handlers],
        theirs,
    )


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _capture() -> tuple[Any, ...]:
    hooks = [logging.getLoggerClass(), logging.getLogRecordFactory()]
    unrecorded = (logger for logger in _loggers() if baseline.holder_of(logger) is None)
    return (
        [tuple(_state_of(logger)) for logger in unrecorded if logger.name not in _OF_SHELLS],
        module_settings(),
        [hook if is_user_object(hook) else None for hook in hooks],
    )


def _restore_logger(
    name: str,
    cls: Any,
    attributes: list[tuple[str, Any]],
    filters: list[Any],
    handlers: list[Any],
    keeps_filters: bool,
) -> None:
    logger = logging.getLogger(name)
    if cls is not None:
        logger.__class__ = cls
    set_attributes(logger, attributes)
    kept = logger.filters if keeps_filters else []
    logger.filters = [item for item in kept if item not in filters] + filters
    own = [handler for handler in logger.handlers if type(handler).__name__ in handlers]
    logger.handlers = own + [h for h in handlers if type(h) is not str and h not in own]


def _restore(state: tuple[Any, ...]) -> None:
    loggers, settings, (logger_class, record_factory) = state
    for entry in loggers:
        _restore_logger(*entry)
        library = entry[0].partition(".")[0]
        if library and not imports.is_loaded(library):  # Its import sets the logger up afresh.
            imports.when_imported(library, functools.partial(_restore_logger, *entry))
    restore_module_settings(settings)
    if logger_class is not None:
        logging.setLoggerClass(logger_class)
    if record_factory is not None:
        logging.setLogRecordFactory(record_factory)


def _own_state(logger: logging.Logger) -> dict[str, Any]:
    state = {k: v for k, v in vars(logger).items() if k not in ("parent", "manager", "_cache")}
    return {**state, "handlers": logger.handlers[:], "filters": logger.filters[:]}


def _mark() -> Callable[[], None]:
    before = {logger.name: (type(logger), _own_state(logger)) for logger in _loggers()}
    settings = module_settings()
    logger_class, record_factory = logging.getLoggerClass(), logging.getLogRecordFactory()

    def undo() -> None:
        logging.setLoggerClass(logger_class)
        logging.setLogRecordFactory(record_factory)
        for logger in _loggers():
            if logger.name in before:
                logger.__class__, state = before[logger.name]
            elif baseline.holder_of(logger) is not None:  # It was set up by a later import.
                state = _own_state(logger)
            else:
                logger.__class__, state = logger_class, _own_state(logging.Logger(logger.name))
            vars(logger).update(state, handlers=state["handlers"][:], filters=state["filters"][:])
        restore_module_settings(settings)

    return undo


register("logging", _capture, _restore, _mark)
deny(
    "A handler enters itself in these as it is loaded.",
    "logging",
    *("_handlers", "_handlerList", "_at_fork_reinit_lock_weakset"),
)
deny(
    "Making a logger, or setting a level, works these out.",
    "logging",
    "Logger._cache",
    "Logger.parent",
)

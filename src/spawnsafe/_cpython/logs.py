"""The private state of the logging module."""

from __future__ import annotations

import logging
from typing import Any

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

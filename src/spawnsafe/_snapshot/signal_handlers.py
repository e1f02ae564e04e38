"""Decides, in the parent, which of libraries' signal handlers a worker inherits.

The adapter for `signal` carries the user's handlers and plain functions. A library's method or
closure can hold a whole server or trainer, so it travels only if it is small and has no part that
would stay behind. If another one's signal kills a worker, the worker's `Popen` says so.
"""

from __future__ import annotations

import signal

from .._adapters.stdlib_settings import library_signal_handlers
from .._inspect import graph
from .._inspect.ownership import defining_module, package_of
from .._known_libraries import FRAMEWORKS
from .._libraries import baseline
from .._libraries.recorded_calls import RecordedCall
from .._pickling.pickler import Classifier
from .library_changes import obstacle_in

_MOST_PARTS = 1000


def split(classifier: Classifier) -> tuple[list[RecordedCall], dict[int, str]]:
    """Return the calls that set the handlers which travel, and a message for each other signal."""
    calls, withheld = [], {}
    for number, handler in library_signal_handlers().items():
        if baseline.belongs_to_tool(handler):
            continue
        cause = _why_too_costly(handler, classifier) or obstacle_in(handler, classifier)
        if cause is None:
            calls.append(RecordedCall("signal", "signal", (number, handler), {}))
        else:
            name = next((known.name for known in signal.Signals if known == number), "a signal")
            withheld[number] = (
                f"{name} (signal {number}), whose handler from {defining_module(handler)} did not"
                f" reach it.\n  {cause}\n"
                "  Set a handler in the worker, or in a function given to spawnsafe.register_setup."
            )
    return calls, withheld


def _why_too_costly(handler: object, classifier: Classifier) -> str | None:
    parts = graph.walk(
        graph.unnamed(handler), lambda obj, _: graph.edges(obj, _MOST_PARTS), classifier.is_boundary
    )
    for count, (_, _, part) in enumerate(parts):
        if (package := package_of(defining_module(part))) in FRAMEWORKS:
            return f"It needs {package}, which is slow to import."
        if count == _MOST_PARTS:
            return f"It holds over {_MOST_PARTS} objects, which every start would have to copy."
    return None

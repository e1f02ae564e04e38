"""Logbook: its compiled stacks of handlers, processors and flags."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from ..._libraries.paths import deny
from ..._pickling.instances import make_empty
from ..._pickling.recipes import Recipe, reducer
from ..registry import BY_ADAPTER, register


@reducer("logbook._speedups.StackedObject")
def _reduce_stacked_object(obj: object, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(obj),))  # This compiled base of the handlers has no state.


def _logbook_stacks() -> list[Any]:
    logbook = sys.modules["logbook"]
    return [cls.stack_manager for cls in (logbook.Handler, logbook.Processor, logbook.Flags)]


def _capture_logbook() -> list[list[Any]]:
    stacks = [list(stack.iter_context_objects())[::-1] for stack in _logbook_stacks()]
    return stacks if any(stacks) else []


def _restore_logbook(stacks: list[list[Any]]) -> None:
    for stack in _logbook_stacks():
        for _ in list(stack.iter_context_objects()):
            stack.pop_application()
    for obj in itertools.chain(*stacks):
        obj.push_application()  # With a worker's one thread, `push_thread` would do the same.


register("logbook", _capture_logbook, _restore_logbook)
deny(BY_ADAPTER, "logbook.base", "ContextObject.stack_manager")

"""Sends a task that is a method of an object with a compiled base, such as a Qt window.

Pickle refuses such an object, so this runs only after a task has failed to pickle. The worker gets
a stand-in (see `_pickling.stand_ins`), with a placeholder for each attribute that pickle refuses.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from types import MethodType
from typing import Any

from .._inspect import graph, names
from .._pickling import definitions, stand_ins
from .._pickling.placeholder import Obstacle, Placeholder, error_summary
from .._pickling.recipes import Call


def dump_task(pickler: Any, task: object) -> memoryview | None:
    """Return a task's pickle, or None if it has no such method, or has another fault too."""
    owners: dict[int, object] = {}

    def dump(obj: object, *, is_trial: bool) -> memoryview:
        def override(self: Any, part: Any) -> Any:
            if type(part) is MethodType and not is_trial and is_refused(part.__self__):
                owners[id(part.__self__)] = part.__self__
                return definitions.reduce_method(part, None).reduced()
            if id(part) not in owners:
                return pickler.reducer_override(self, part)
            if is_trial:
                return object, ()
            attributes = list(sendable_attributes(part))
            return stand_ins.reduce_without_compiled_part(part, attributes).reduced()

        file = io.BytesIO()
        type("Pickler", (pickler,), {"reducer_override": override})(file).dump(obj)
        return file.getbuffer()

    def is_refused(obj: Any) -> bool:
        if stand_ins.lacks_compiled_part(obj):
            return True
        if not stand_ins.has_python_part(obj):
            return False
        try:
            obj.__reduce_ex__(4)
        except Exception:
            return True
        return False

    def sendable_attributes(owner: object) -> Iterator[tuple[str, object]]:
        for name, value in graph.attributes(owner):
            try:
                dump(value, is_trial=True)
            except Exception as error:
                obstacle = Obstacle(
                    f"It is {names.describe(type(value))} in a task, and pickling it raised"
                    f" {error_summary(error)}",
                    "Read what the task needs into a plain attribute first.",
                    f"self.{name}",
                )
                value = Call(Placeholder, obstacle)
            yield name, value

    parts = graph.breadth_first([task], _is_code, 200)
    if not any(type(part) is MethodType and is_refused(part.__self__) for _, part in parts):
        return None
    try:
        return dump(task, is_trial=False)
    except Exception:  # The caller reports the first error.
        return None


def _is_code(obj: object) -> bool:
    return type(obj) is MethodType or issubclass(type(obj), type)

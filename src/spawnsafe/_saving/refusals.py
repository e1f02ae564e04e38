"""Finds, after a failure, the paths of what cannot be saved."""

from __future__ import annotations

import copyreg
import functools
from typing import Any

from .. import _adapters
from .._cpython.warning_filters import no_warnings
from .._pickling import graph, names, sites
from .._pickling.census import Census
from .._pickling.recipes import Glance
from .._pickling.tombstone import Obstacle, summary
from .._pickling.trial import StockTrial
from .reducing import Reducer

_MOST_NAMED = 5
_REMEDY = "Remove it before saving, or drop it in the __getstate__ of the class that holds it."


class _Trial(StockTrial):
    """A file gets nothing from the reducers that are for other processes."""

    def __init__(self) -> None:
        super().__init__(Reducer())
        self._registered = {id(cls): reduce for cls, reduce in copyreg.dispatch_table.items()}

    def _is_plain(self, cls: type) -> bool:
        return cls is not functools.cached_property and super()._is_plain(cls)

    def _judge(self, group: list[Any], glance: Glance) -> None:
        pass

    def _refuse(self, obj: object, error: BaseException) -> None:
        cause = f"It is {names.describe(type(obj))}, and pickling it raises {summary(error)}"
        self.refused.append((obj, Obstacle(cause, _REMEDY)))


def describe(obj: object) -> str:
    """Return the message, or nothing if the failure was not the object's."""
    roots, texts = [("obj", obj)], []
    try:
        _adapters.load()
        trial = _Trial()
        census = Census(trial.visitor_for)
        with no_warnings():
            census.take([obj])
        named = trial.refused[:_MOST_NAMED]
        places = census.places(roots, [part for part, _ in named])
        for (part, obstacle), (route, holders) in zip(named, places, strict=True):
            origin = sites.of_object(route, holders, part)
            texts.append(
                obstacle.message(graph.spell(route), "cannot be saved", origin and origin[0])
            )
    except Exception:  # The first error must not be lost to a second.
        return ""
    if len(trial.refused) > len(named):
        texts.append(f"{len(trial.refused) - len(named):,} more cannot be saved either.")
    return "\n".join(texts)

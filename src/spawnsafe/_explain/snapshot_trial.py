"""Finds what a snapshot would leave behind, by asking its own reducers."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from .. import _adapters
from .._cpython import mp
from .._libraries import baseline, importing
from .._ownership import is_user_namespace, namespace_of
from .._pickling import instances
from .._pickling.cargo import Cargo
from .._pickling.census import Census, named_globals
from .._pickling.pickler import Reducer
from .._pickling.recipes import REDUCERS, SCREENS, Glance, find
from .._pickling.survey import Survey
from .._pickling.trial import Parts, Trial, parts_of
from .._snapshot import rerun
from .._snapshot.program import Program
from .._snapshot.pruning import Pruner


class SnapshotTrial(Trial):
    """Takes the object for an argument of a worker."""

    def __init__(self) -> None:
        _adapters.load()
        importing.catch_up()
        super().__init__()
        self._program = Program()
        self.survey = Survey(self._program.vocabulary.assigns)
        self._cargo = Cargo(concurrent=True)
        self._cargo.is_argument = lambda _: True
        self._reducer = Reducer(self._cargo, self.survey)

    def run(self, obj: object, shortcuts: dict[int, tuple[Census, list[Any]]]) -> Census:
        """Fill `refused` with what would not reach a worker."""
        census = Census(self.visitor_for, [baseline.holders], self.survey.is_libraries)
        census.shortcuts = shortcuts
        namespaces = map(namespace_of, sys.modules.copy().values())
        census.seen.update(map(id, [sys.modules, *filter(None, namespaces)]))
        with mp.spawning(self._cargo):
            census.take([obj])
        leaves = self._cargo.leaves
        pruner = Pruner(self._program, self.survey, [obj], False)
        remade = rerun.for_leaves(leaves, self._program, pruner, self.survey).remade
        self.refused = [pair for pair in self.refused if id(pair[0]) not in remade]
        return census

    def _is_plain(self, cls: type) -> bool:
        special = find(REDUCERS, cls)
        return super()._is_plain(cls) and (not special or special.__module__ == instances.__name__)

    def _judge(self, group: list[Any], glance: Glance) -> None:
        screen = find(SCREENS, type(group[0]))
        for obj in filter(screen, group) if screen else ():
            if not getattr(obj, "is_cuda", False):  # As an argument, it goes by torch's reducer.
                self._parts(obj)

    def _parts(self, obj: Any) -> Parts:
        leaves = self._cargo.leaves
        before = len(leaves)
        parts = list(parts_of(self._reducer(obj)))
        self.refused += ((leaf.obj, leaf.obstacle) for leaf in leaves[before:])
        if type(obj) is FunctionType and is_user_namespace(obj.__globals__):
            parts += (value for _, value in named_globals(obj))
        return parts

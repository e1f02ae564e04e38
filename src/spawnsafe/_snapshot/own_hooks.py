"""Looks after objects that an unknown compiled library pickles by its own hooks, in the parent.

Such hooks may leave out what is in C: an index may arrive empty, or a graph without an edge. Stock
spawn never uses them for a global, which it makes anew. So a worker does that too, if the top level
has filled the object, and keeps the copy unless it gets the same by those very hooks.

An `lru_cache` that goes without its uncarried results is *emptied* too, and treated alike.
"""

from __future__ import annotations

import ast
import functools
import pickle
from collections.abc import Iterator
from typing import Any

from .._compat import layout
from .._diagnose.sizes import own_size
from .._inspect import graph
from .._inspect.ownership import is_definition, is_user_object
from .._inspect.source_files import last_word
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import InexactCopy
from . import remade_values, worker_options
from .headers import RemadeValue, Rerun
from .parent_code import nodes_run
from .program import Program
from .pruning import Pruner
from .rerun_statements import Statements

_MOST_PARTS = 1000
_FEW_ITEMS = 4  # Pickle wraps what the hooks give in tuples.
_LONGEST_SETTING = 64  # Characters or bytes. A longer text may be the object's contents.
_LARGEST_TO_REMAKE = 1 << 20  # Bytes. Hooks that give more have the contents, which are dear.
_DROPPED = "Its pickling hooks drop a handle, and take nothing from the compiled code behind it."
_UNCACHED = "A result in its cache cannot be carried, and the parent may have changed that."
_REMEDY = "Make and fill it in one function, and pass that to spawnsafe.remade."


class ByOwnHooks:
    """Plans for the objects that a `reducer` has sent by such hooks, and for its emptied caches."""

    def __init__(self, reducer: SnapshotReducer, program: Program, pruner: Pruner) -> None:
        self.reruns: list[Rerun] = []
        self._program = program
        objects = reducer.by_own_hooks.copy()
        # By id: each emptied object, and the objects in which the parent's work is lost.
        self._emptied = {
            key: (obj, [obj])
            for key, (obj, reduced) in objects.items()
            if _drops_handle(obj, reduced, reducer.classifier)
        }
        for key, (cache, results) in reducer.emptied_caches.items():
            if is_user_object(getattr(cache, "__wrapped__", None)) and self._may_be_filled(results):
                objects[key] = self._emptied[key] = cache, results
        for module, namespace in program.globals.items() if objects else ():
            for name, value in namespace.items():
                is_wanted = id(value) in objects and pruner.likely.wants(module, name)
                if is_wanted and (module, name) not in worker_options.overrides:
                    self._plan(module, name, *objects[id(value)])

    def _plan(self, module: str, name: str, value: object, reduced: object) -> None:
        is_emptied = id(value) in self._emptied
        parts = graph.breadth_first(reduced, is_definition, _MOST_PARTS)
        if not is_emptied and sum(own_size(part) for _, part in parts) > _LARGEST_TO_REMAKE:
            return  # This spares pickling it once more.
        statements = Statements(self._program, module, {name})
        is_container = is_emptied and layout.defining_class(type(value), "__len__") is not None
        if not statements.lines or not (is_container or statements.changes(name)):
            return
        if statements.why_outdated(name) is not None:
            return
        checksum = None
        if not is_emptied:
            try:
                pickled = pickle.dumps(value)
            except Exception:  # It holds something that only a snapshot can send.
                return
            if len(pickled) > _LARGEST_TO_REMAKE:
                return
            checksum = remade_values.Pickled.of(pickled)
        route = ((graph.ATTRIBUTE, name),)
        remade = RemadeValue(route, remade_values.kind_of(value), None, False, checksum, True)
        self.reruns.append(Rerun(module, statements.codes(), statements.lines, [remade]))
        self._emptied.pop(id(value), None)

    def inexact_copies(self) -> Iterator[InexactCopy]:
        """Yield the emptied objects that are not made anew, if the parent may have filled them."""
        for obj, lost in self._emptied.values():
            if self._may_be_filled(lost):
                yield InexactCopy(obj, _DROPPED if lost[0] is obj else _UNCACHED, _REMEDY)

    def _may_be_filled(self, objects: list[Any]) -> bool:
        used = self._used_for_effect
        return any(layout.defining_class(type(obj), name) for obj in objects for name in used)

    @functools.cached_property
    def _used_for_effect(self) -> set[str]:
        """The attributes that the parent assigns, and the methods whose results it drops."""
        used: set[str] = set()
        for _, node, _ in nodes_run(self._program, ()):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                used.add(getattr(node.value.func, "attr", ""))
            elif isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is ast.Store:
                used.add(last_word(node) or "__setitem__")
        return used - {"close", "__init__"}


def _drops_handle(obj: object, reduced: object, classifier: Classifier) -> bool:
    """Whether an object holds something uncarried, and its hooks give only its other attributes."""
    if layout.native_base(type(obj)) is not object or not classifier.holds_uncarried(obj):
        return False
    own = {id(part) for _, part in graph.breadth_first(obj, is_definition, _MOST_PARTS)}

    def is_known(part: object) -> bool:
        return part is obj or id(part) in own or callable(part)

    def is_contents(part: Any) -> bool:
        if type(part) in (str, bytes):
            return len(part) > _LONGEST_SETTING
        if type(part) in (dict, list, tuple):
            return len(part) > len(own) + _FEW_ITEMS
        return id(type(part)) not in layout.SCALARS

    parts = graph.breadth_first(reduced, is_known, _MOST_PARTS)
    return not any(is_contents(part) for _, part in parts if not is_known(part))

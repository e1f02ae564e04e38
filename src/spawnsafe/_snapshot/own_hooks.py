"""Looks after objects that an unknown compiled library pickles by its own hooks, in the parent.

Such hooks may leave out what is in C: an index may arrive empty, or a graph without an edge. Stock
spawn never uses them for a global, which it makes anew. So a worker does that too, if the top level
has filled the object, and keeps the copy unless it gets the same by those very hooks.
"""

from __future__ import annotations

import ast
import pickle
from collections.abc import Iterator
from typing import Any

from .._compat import layout
from .._diagnose.sizes import own_size
from .._inspect import graph
from .._inspect.ownership import is_definition
from .._inspect.source_files import last_word
from .._pickling.pickler import Classifier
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
_REMEDY = "Make and fill it in one function, and pass that to spawnsafe.remade."


class ByOwnHooks:
    """Plans for `objects`, which has by id each such object and what its hooks have returned."""

    def __init__(
        self,
        objects: dict[int, tuple[Any, object]],
        program: Program,
        pruner: Pruner,
        classifier: Classifier,
    ) -> None:
        self.reruns: list[Rerun] = []
        self._program = program
        self._emptied = {
            key: obj
            for key, (obj, reduced) in objects.items()
            if _drops_handle(obj, reduced, classifier)
        }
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
        nodes = (node for _, node, _ in nodes_run(self._program, ()))
        used: set[str] = set()
        for node in nodes if self._emptied else ():
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                used.add(getattr(node.value.func, "attr", ""))
            elif isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is ast.Store:
                used.add(last_word(node) or "__setitem__")
        used -= {"close", "__init__"}
        for obj in self._emptied.values():
            if any(layout.defining_class(type(obj), name) for name in used):
                yield InexactCopy(obj, _DROPPED, _REMEDY)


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

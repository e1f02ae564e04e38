"""Runs a user module again, for a value that worker code needs and only running it can make.

That is what stock spawn would have done. The snapshot is then laid over the module, and only
the values that could not be carried are taken from the fresh run.
"""

from __future__ import annotations

import contextlib
import sys
from types import GeneratorType, ModuleType
from typing import Any

from .. import _lifetime
from .._cpython import bytecode, mp
from .._libraries.index import is_users
from .._ownership import namespace_of
from .._pickling import graph, names
from .._pickling.cargo import Leaf
from .._pickling.survey import Survey
from .._pickling.tombstone import Tombstone
from .._records import NamedTuple
from .program import Program
from .pruning import Pruner
from .reach import Reach
from .source import source_of

_MOST_ITEMS = 200
_LONGEST_ROUTE = 16
# A library, and the names by which a module's top level shows that it has set that library up.
_HIDDEN_REGISTRATION = (
    ("torch.library", {"torch", "library"}),
    ("torch.library", {"torch.library"}),
    ("django", {"django", "setup"}),
    ("pyximport", {"pyximport", "install"}),
)


class Need(NamedTuple):
    """A leaf to take from a fresh run."""

    leaf: int
    module: str
    route: graph.Route  # From the module.
    kind: str
    progress: object  # What the parent has done with it, as far as that can be told.
    lazy: bool  # Whether worker code makes it where it is missing.
    unset: bool  # Whether it is lazy and None after an import, which then need not be run.


def needs(leaves: list[Leaf], program: Program, pruner: Pruner, survey: Survey) -> list[Need]:
    """Return the leaves that worker code names and that an import would make."""
    indexes = {id(leaf.obj): at for at, leaf in enumerate(leaves) if not leaf.stops_start}
    if not indexes:
        return []
    bounds = (_stop_at(survey), _MOST_ITEMS, _LONGEST_ROUTE)
    found = []
    for module, namespace in program.globals.items():
        roots = [((graph.ATTRIBUTE, name), value) for name, value in namespace.items()]
        roots = [root for root in roots if root[0][1] != "__builtins__"]
        if pruner.closed:  # What it can reach is then quick to find, and usually little.
            roots = _reached(roots, module, pruner.likely)
        nearby = graph.routes(roots, indexes, *bounds)
        if not nearby or not _can_run(module, program):
            continue
        reach, made = pruner.likely, source_of(namespace).bound_by_import
        roots = [root for root in _reached(roots, module, reach) if root[0][1] in made]
        for key, route in graph.routes(roots, nearby, *bounds).items():
            obj = leaves[indexes[key]].obj
            if _is_named(namespace, route, reach):
                kind, lazy = _kind(obj), _is_made_on_demand(route, reach)
                unset = lazy and len(route) == 1 and source_of(namespace).binds_to_none(route[0][1])
                found.append(
                    Need(indexes.pop(key), module, route, kind, progress_of(obj), lazy, unset)
                )
    return found


def _reached(roots: list[Any], module: str, reach: Reach) -> list[Any]:
    return [
        root for root in roots if reach.wants(module, root[0][1]) or id(root[1]) in reach.objects
    ]


def modules_to_run(program: Program, wanted: list[Need]) -> list[str]:
    """Return the modules that make those leaves, and those that register things out of sight."""
    needed = {need.module for need in wanted if not need.unset}
    for module, namespace in program.globals.items():
        source = source_of(namespace)
        named = set(source.code.co_names) if source.code else set()
        signs = [w for library, w in _HIDDEN_REGISTRATION if library in sys.modules and w <= named]
        if any(words <= source.named_by_import for words in signs) and _can_run(module, program):
            needed.add(module)
    return [module for module in program.globals if module in needed]


def _can_run(module: str, program: Program) -> bool:
    """A module that is starting workers from outside its guard would start them again."""
    line = program.top_level_at.get(module)
    return line is None or source_of(program.globals[module]).is_guarded(line)


def _stop_at(survey: Survey) -> Any:
    return lambda obj: survey.is_shut(obj) and not (isinstance(obj, type) and is_users(obj))


def _kind(obj: object) -> str:
    return names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]


def _is_named(namespace: dict[str, Any], route: graph.Route, reach: Reach) -> bool:
    """Whether worker code names each attribute on a route, up to where a library takes over."""
    holder = namespace[route[0][1]]
    for step, part in zip(route[1:], graph.along(holder, route[1:]), strict=True):
        if step[0] == graph.ATTRIBUTE and not step[1].startswith("__"):
            if not is_users(holder) and names.name_of(type(holder))[0] not in ("types", "argparse"):
                return True
            if step[1] not in reach.wanted and "getattr" not in reach.wanted:
                return False
        holder = part
    return True


def _is_made_on_demand(route: graph.Route, reach: Reach) -> bool:
    form, name = route[-1]
    if len(route) == 1:
        return any(name in bytecode.rebound(code) for code in reach.code)
    if form == graph.ATTRIBUTE:
        codes = (code for code in reach.code if code.co_name != "__init__")
        return any(name in bytecode.assigned_attributes(code) for code in codes)
    users = (code for code in reach.code if route[-2][1] in bytecode.names(code))
    return any(bytecode.stores_items(code) for code in users)


def progress_of(obj: Any) -> object:
    """Return what the program has done with a generator or a database in memory, else None."""
    if type(obj) is GeneratorType:
        frame = obj.gi_frame
        if frame is None:
            return None
        plain = {k: v for k, v in frame.f_locals.items() if type(v) in (int, str, bool, float)}
        return frame.f_lasti, plain
    if _is_memory_database(obj):  # What the parent has added since is in no file.
        return obj.serialize() if hasattr(obj, "serialize") else "\n".join(obj.iterdump())
    return None


def _is_memory_database(obj: Any) -> bool:
    sqlite = sys.modules.get("sqlite3")
    if sqlite is None or not issubclass(type(obj), sqlite.Connection):
        return False
    try:
        cursor = obj.cursor()
        cursor.row_factory = None
        pages = cursor.execute("pragma page_count").fetchone()[0]
        return bool(pages) and not cursor.execute("pragma database_list").fetchone()[2]
    except sqlite.Error:
        return False


def _catch_up(fresh: Any, progress: Any) -> bool:
    """Bring a fresh value to where the parent's is; say whether that could be done."""
    if type(fresh) is GeneratorType:
        return bool(progress_of(fresh) == progress)
    if progress is not None:
        with contextlib.closing(sys.modules["sqlite3"].connect(":memory:")) as copy:
            (copy.deserialize if type(progress) is bytes else copy.executescript)(progress)
            fresh.commit()
            copy.backup(fresh)
    return True


def substitutes(
    modules: list[str], wanted: list[Need], fields: dict[str, dict[str, Any]]
) -> dict[int, object]:
    """Run the modules, and return by leaf the values that can stand in for the parent's."""
    found: dict[int, object] = {need.leaf: None for need in wanted if need.unset}
    for name in modules:
        try:
            module = _run(name, fields[name])
        except (Exception, SystemExit):  # The tombstones stay, and say what is missing.
            continue
        namespace = namespace_of(module).copy()
        _lifetime.kept.append(namespace)  # The values taken from it may need the rest.
        for need in (need for need in wanted if need.module == name):
            with contextlib.suppress(LookupError):
                start = namespace[need.route[0][1]]
                fresh = [start, *graph.along(start, need.route[1:])][-1]
                if _kind(fresh) == need.kind and _catch_up(fresh, need.progress):
                    found[need.leaf] = fresh
                elif need.lazy and fresh is None:
                    found[need.leaf] = None
    return found


def drop_lazy_leftovers(wanted: list[Need]) -> None:
    """Remove the tombstones of values that a fresh run lacks and worker code makes on demand."""
    for need in wanted:
        if need.lazy and len(need.route) > 1:
            with contextlib.suppress(LookupError, AttributeError, TypeError):
                start = namespace_of(sys.modules[need.module])[need.route[0][1]]
                *_, holder, leaf = start, *graph.along(start, need.route[1:])
                form, key = need.route[-1]
                if type(leaf) is Tombstone and form == graph.ATTRIBUTE:
                    delattr(holder, key)
                elif type(leaf) is Tombstone and isinstance(holder, dict):
                    del holder[key]


def _run(name: str, fields: dict[str, Any]) -> ModuleType:
    if name != "__main__" and name in sys.modules:  # An earlier one has imported it.
        return sys.modules[name]
    module = sys.modules.setdefault(name, ModuleType(name))
    vars(module).update(fields, __name__="__mp_main__" if name == "__main__" else name)
    code = source_of(vars(module)).code
    with mp.importing_main():
        exec(code or "", vars(module))
    return module

"""Lists the changes to libraries that a worker is to be watched for.

`session` calls `watch` in the parent, at each start. A change counts as the program's if
`statements` has seen one of the user's statements make it, or if it is recognisably the user's:
the new value holds the user's object or a mock, or the program names the attribute or key.
"""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from .._compat import pools
from .._compat.interpreter import no_warnings
from .._compat.layout import SCALARS, namespace_of
from .._inspect import bytecode, graph, ownership
from .._inspect.source_files import source_of
from .._libraries import baseline, paths, recording, storage
from .._libraries.baseline import Entry
from .._pickling.pickler import Classifier
from .._snapshot import library_changes
from .._snapshot.program import Program
from . import fresh_import, rewrites, settings, statements, user_code, variables
from .findings import (
    DIFFERS,
    READ,
    Code,
    Finding,
    Site,
    WatchedName,
    WatchedPlace,
    WatchedSetting,
    Watches,
)
from .fingerprints import ABSENT, is_same, show
from .statements import Change, InBaseline, InC

# With any of these in the code, a string constant may be the name of an attribute that it assigns.
_ASSIGNERS = {"setattr", "delattr", "patch", "__dict__", "vars"}
_USER_OBJECT_BUDGET = 64  # How many parts of a value are searched for an object of the user's.
_CACHE = re.compile(r"cache|memo(?!ry)|intern|instances", re.IGNORECASE)
# These libraries' settings in C, and any number of threads, mostly decide speed and not results.
_TUNED = {"sys", "torch"}
_VAGUE_WORDS = {"set", "get", "enable", "disable", "use", "num", "default", "backends"}


def watch(watches: Watches, kind: str | None) -> None:
    """Add to `watches`. Throughout this module, `kind` is POOL, EXECUTOR, LOADER or None."""
    program = Program()
    with no_warnings():
        recording.catch_up()
        # A statement is reported by the first of its places that is used, so order them alike.
        watches.names += sorted(_made_by_statements(kind), key=lambda each: each.finding.path)
        _watch_recognisable(watches, kind, program)
    _watch_settings(watches, kind, program)


def _made_by_statements(kind: str | None) -> Iterator[WatchedName]:
    in_c = statements.read_state_in_c() if statements.changes else {}
    for place, change in list(statements.changes.items()):
        if isinstance(place, InBaseline):
            yield from _in_baseline(kind, Entry(place.number), change)
        elif in_c.get(place) != change.before:
            now, before = (getattr(one, "text", ABSENT) for one in (in_c.get(place), change.before))
            yield _in_c(kind, place, change.statement, (now, before))


def _in_baseline(kind: str | None, entry: Entry, change: Change) -> Iterator[WatchedName]:
    """Yield the watch for a change that still holds, unless it seems to be a cache's."""
    action, key = change.statement.action, change.key
    now, links = statements.value_in(entry, entry.present(), key), paths.links_to(entry.obj)
    module = paths.module_of(entry.obj, links)
    if module is None or statements.is_same(entry, change.before, now):
        return
    links += [(entry, None if key is statements.WHOLE else key)]
    if paths.is_denied(list(paths.covering_names(module, links))):
        return
    attributes = [k for e, k in links if e.storage.is_attribute and _is_written_in_code(k)]
    is_cache = entry.storage is storage.CACHE or any(map(_CACHE.search, attributes))
    if not attributes or (is_cache and action.is_call) or baseline.belongs_to_tool(now):
        return
    if type(now) is ModuleType and now is sys.modules.get(f"{module}.{key}"):
        return  # A submodule's import has bound it.
    is_in_context = type(now) is ContextVar or entry.storage is storage.CONTEXT_VALUE
    is_meant = action.is_explicit or is_in_context
    if not is_meant and _seems_made_on_demand(entry, change, now, module, attributes[-1]):
        return
    steps = links[:-1] if key is statements.WHOLE else links
    path = paths.format_path(paths.path_along(module, steps))
    shown = _show(now, key), _show(change.before, key)
    is_entry = shown[1] == ABSENT and not entry.storage.is_attribute
    finding = _finding(kind, path, change.statement.site, shown, is_entry=is_entry)
    names = {attributes[-1]} if action.is_call else {attributes[-1], action.word}
    if is_in_context:
        names.add("copy_context")
    holder = None if entry.storage.is_attribute else paths.path_of(entry.obj)
    yield _watch(finding, module, change.statement)._replace(names=frozenset(names), holder=holder)


def _seems_made_on_demand(entry: Entry, change: Change, now: Any, module: str, name: str) -> bool:
    """Whether a library would make the same change by itself, as pyplot loads its backend."""
    if type(change.key) is str and change.key.startswith("__"):  # Such as a `__signature__`.
        return True
    if entry.storage is storage.GLOBALS and change.before is storage.Empty:
        return True
    if entry.storage is storage.GLOBALS and change.before is None and not graph.is_plain(now):
        return True
    return name in _filled_on_demand_in(module)


@functools.cache
def _filled_on_demand_in(module: str) -> frozenset[str]:
    source = source_of(namespace_of(sys.modules.get(module)))
    return frozenset().union(*map(variables.filled_on_demand, source.nodes(ast.FunctionDef)))


def _is_written_in_code(key: object) -> bool:
    return type(key) is str and key.isidentifier() and key[:2] != "__" and key != "cell_contents"


def _show(value: Any, key: object) -> str:
    if key is statements.WHOLE:
        return show(list(value))
    return ABSENT if value is storage.Empty else show(value)


def _in_c(
    kind: str | None, place: InC, statement: statements.Statement, shown: tuple[str, str]
) -> WatchedName:
    """Compiled code cannot be traced, so any use of its library counts, with some exceptions."""
    action, package = statement.action, place.library.partition(".")[0]
    if place.library == "sys.modules":
        finding = _finding(kind, f"sys.modules[{place.label!r}]", statement.site, shown)
        names = frozenset({"modules", str(place.label)})
        return _watch(finding, package, statement)._replace(names=names, is_global=True)
    owner = package if statement.package == "builtins" else statement.package
    finding = _finding(kind, f"what {action.word} has set in {owner}", statement.site, shown)
    watched = _watch(finding, package, statement)
    if package in _TUNED or re.search("thread|cpu", action.word, re.IGNORECASE):
        parts = frozenset(action.word.lower().split("_")) - _VAGUE_WORDS
        return watched._replace(word_parts=parts)
    return watched._replace(is_any_use=True)


def _watch(finding: Finding, module: str, statement: statements.Statement) -> WatchedName:
    packages = frozenset({module.partition(".")[0], statement.package} - {"builtins"})
    action, makers = statement.action, fresh_import.importers(set(statement.imports))
    return WatchedName(finding, packages, action.word, action.is_call, action.is_explicit, makers)


def _finding(
    kind: str | None, path: str, site: Site, shown: tuple[str, str], *, is_entry: bool = False
) -> Finding:
    code = Code.REGISTRY if is_entry else Code.LIBRARY_SETTING
    rewrite = rewrites.for_statements(kind, [site])
    return Finding(code, site, path, DIFFERS.format(path), rewrite, shown, subject=path)


def _watch_recognisable(watches: Watches, kind: str | None, program: Program) -> None:
    classifier = Classifier()
    reported_as_settings = {setting.stored_in for setting in settings.ALL}
    for changed in library_changes.changed_globals():
        for entry, edit in () if changed.name in reported_as_settings else changed.differences:
            path = paths.path_of(entry.obj)
            if path is None or not entry.storage.values_are_recorded:
                continue
            keys, values = fresh_import.library_contents(entry)
            if edit.items is not None:  # A list, set or deque, which is watched as a whole.
                ids = set(map(id, edit.items)).symmetric_difference(map(id, values))
                name = path[-1][1] if path[1:] else ""
                if ids and (_holds_user_object(edit.items, classifier) or name in program.named):
                    step, shown = (graph.ATTRIBUTE, name), (show(edit.items), show(list(values)))
                    known = statements.changes.get(InBaseline(entry.number, statements.WHOLE))
                    watches.places.append(_place(kind, path[:-1], step, shown, ids, known))
            before = dict(zip(map(storage.identity, keys), values, strict=False))
            for key, value in edit.assigned:
                old = before.get(storage.identity(key), storage.Empty)
                if is_same(old, value) or not _is_users(entry, key, value, program, classifier):
                    continue
                step = (graph.ATTRIBUTE if entry.storage.is_attribute else graph.KEY, key)
                known = statements.changes.get(InBaseline(entry.number, storage.identity(key)))
                place = _place(kind, path, step, (show(value), _show(old, key)), {id(value)}, known)
                watches.places.append(place)
                # C code may call a function that was patched in, with no line reading the place.
                is_patch = type(value) is FunctionType and user_code.defines(value)
                if is_patch and not place.set_by_imports and "<" in value.__qualname__:
                    watches.calls.append((value, place.finding))


def _holds_user_object(values: list[Any], classifier: Classifier) -> bool:
    parts = graph.breadth_first(values, classifier.is_boundary, _USER_OBJECT_BUDGET)
    return any(id(type(p)) not in SCALARS and ownership.is_user_object(p) for _, p in parts)


def _is_users(entry: Entry, key: Any, value: Any, program: Program, classifier: Classifier) -> bool:
    """Whether a change is recognisably the user's, whichever statement has made it."""
    if type(value) is functools.partial or ownership.defining_module(value) == "unittest.mock":
        return True
    if _holds_user_object([key, value], classifier):
        return True
    if type(key) is not str:
        return False
    if entry.storage.is_attribute:
        if key in program.found_in_code(bytecode.assigned_on_others):
            return True
        texts = () if program.named.isdisjoint(_ASSIGNERS) else program.strings
        return any(text.rpartition(".")[2] == key for text in texts)
    ending = key if key[:1] == "/" else f".{key}"  # As in "memory://a.txt", or "display.width".
    return any(key == text or text.endswith(ending) for text in program.strings)


def _place(
    kind: str | None,
    owner: tuple[Any, ...],
    step: graph.Step,
    shown: tuple[str, str],
    ids: set[int],
    known: Change | None,
) -> WatchedPlace:
    """`owner` is the path of the changed object, and `ids` are those of the changed values."""
    key = step[1] if id(type(step[1])) in SCALARS else show(step[1])
    path = paths.format_path(owner) + graph.format_route(((step[0], key),))
    words = [word for word in (owner[-1][1] if owner[1:] else owner[0], key) if type(word) is str]
    site = user_code.change_site(words) if known is None else known.statement.site
    finding = _finding(kind, path, site, shown, is_entry=(step[0], shown[1]) == (graph.KEY, ABSENT))
    place = WatchedPlace(finding, READ, (step,), owner[0], owner)
    is_assigned = step[0] != graph.KEY and user_code.is_assigned(key)
    makers = fresh_import.imports_that_make(*ids)
    return place._replace(set_by_imports=makers, is_assigned=is_assigned)


def _watch_settings(watches: Watches, kind: str | None, program: Program) -> None:
    for setting in settings.ALL:
        name = setting.name
        if name not in fresh_import.setting_values or not _can_matter(name, kind, program):
            continue
        fresh, now = fresh_import.setting_values[name], setting.value()
        if fresh != now:
            setters = frozenset(setting.setters.split())
            sites = statements.sites_of_settings.get(name) or [user_code.change_site([], setters)]
            site, code = sites[0], setting.rewrite.format(repr(now))
            if "..." in code:
                rewrite = rewrites.for_statements(kind, sites)
            else:
                rewrite = rewrites.for_state(kind, code, setting.expression)
            message = f"Worker code depends on {name}, which a fresh import would not set so."
            shown = _without_common_items(now, fresh), _without_common_items(fresh, now)
            finding = Finding(Code.LIBRARY_SETTING, site, name, message, rewrite, shown, (), name)
            makers = fresh_import.imports_that_make((name, repr(now)))
            watches.settings.append(WatchedSetting(finding, name, fresh, now, makers))


def _without_common_items(value: Any, other: Any) -> str:
    if type(value) is dict and type(other) is dict:
        return str({key: item for key, item in value.items() if other.get(key) != item})
    if type(value) is list and type(other) is list:
        return str([item for item in value if item not in other])
    return str(value)


def _can_matter(setting: str, kind: str | None, program: Program) -> bool:
    """Rule out a random generator that was never seeded, or that a DataLoader seeds anyway."""
    if setting == settings.NUMPY_STREAM:  # `numpy.random.seed` sets `_seed_seq` to None.
        generator = sys.modules["numpy.random"].mtrand._rand._bit_generator
        return kind != pools.LOADER and getattr(generator, "_seed_seq", None) is None
    if setting == settings.TORCH_STREAM:
        return kind != pools.LOADER and not program.named.isdisjoint(settings.TORCH_SEEDERS.split())
    return True

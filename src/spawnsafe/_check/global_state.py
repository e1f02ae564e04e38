"""Compares the parent with a fresh import, and lists what a worker is to be watched for.

`session` calls `watch` in the parent, at each start. It covers what has changed since the imports,
in the user's modules; the globals that each import makes anew, such as a lock; and the effects that
each import repeats. `findings` defines places, routes and sites.
"""

from __future__ import annotations

import ast
import itertools
import mmap
import os
import re
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._compat import layout, mp, pools
from .._compat.interpreter import no_warnings
from .._inspect import graph, names, ownership
from .._inspect.source_files import Source, last_word, source_of, words
from .._snapshot.headers import path_of_global
from . import fingerprints, fresh_import, rewrites, user_code
from .findings import (
    DIFFERS,
    NOWHERE,
    READ,
    TOUCH,
    Code,
    Finding,
    Rewrite,
    Site,
    WatchedPlace,
    Watches,
)
from .fingerprints import ABSENT, Difference, show

_MOVE = 'Move it under `if __name__ == "__main__":`, or into a function that is called there.'
# These patterns match the names of functions.
_NEW_EACH_TIME = re.compile(
    r"time|time_ns|perf_counter|monotonic|now|utcnow|uuid[14]|getpid|urandom|token_\w+|mk[ds]temp"
    r"|(Named)?Temporary(Directory|File)"
)
_RANDOM_DRAW = re.compile(r"rand[a-z_]*|normal|uniform|choice|permutation|sample|getrandbits")
_SETS_WEIGHTS = re.compile(
    r"^load|_?pretrained|^(init|data|Parameter|weights)$|^(copy|fill|zero)_$"
)
_USES_WORKING_DIRECTORY = {"getcwd", "cwd", "abspath", "resolve", "absolute"}
# The submodules of multiprocessing whose objects a forked worker shares with its parent.
_SHARING_MODULES = {"synchronize", "queues", "sharedctypes", "connection", "managers", "pool"}
_SHARING_MODULES |= {"shared_memory"}
_SHARED_OBJECT_BUDGET = 40  # How many parts of a value are searched for a shared object.


def watch(watches: Watches, kind: str | None, sent: set[int], *, has_left_import: bool) -> None:
    """Add to `watches`. Throughout this module, `kind` is POOL, EXECUTOR, LOADER or None.

    `sent` has the ids of the objects in the worker's arguments. `has_left_import` says that the
    program has done more than a worker's import would.
    """
    changed: list[WatchedPlace] = []
    with no_warnings():
        if os.environ.get("PYTHONHASHSEED", "") in ("", "random"):
            watches.hashes = any("hash(" in line for s in user_code.sources() for line in s.lines)
        if has_left_import:
            changed = [_changed_place(kind, sent, *pair) for pair in _with_subjects()]
            watches.places += changed
            _watch_import_effects(watches, kind)
        taken = {(place.module, place.route) for place in changed}
        watches.places += (p for p in _made_again(kind, sent) if (p.module, p.route) not in taken)


def _with_subjects() -> Iterator[tuple[str, Difference, str]]:
    """Yield each difference in the user's modules, with its module and its finding's subject."""
    first_names: dict[int, str] = {}
    for module, change in fresh_import.differences():
        is_entry = issubclass(type(change.holders[-1]), dict) and len(change.route) > 1
        subject = _spell(module, change.route[:-1] if is_entry else change.route)
        value = change.value()
        if issubclass(type(value), list | set | dict):  # Two modules may hold the same container.
            subject = first_names.setdefault(id(value), subject)
        yield module, change, subject


def _changed_place(
    kind: str | None, sent: set[int], module: str, change: Difference, subject: str
) -> WatchedPlace:
    finding = _describe_change(kind, module, change)._replace(subject=subject)
    if outer := _route_to_library_object(change):  # One call may change many of its attributes.
        call, path = user_code.statement_at(finding.site) or "", _spell(module, outer)
        rewrite = _assignment(kind, module, change._replace(route=outer))
        if call.startswith(f"{path}."):
            rewrite = rewrites.for_statements(kind, [finding.site])
        finding = finding._replace(code=Code.GLOBAL, rewrite=rewrite, subject=path)
    holder, (form, key), is_global = change.holders[-1], change.route[-1], len(change.route) == 1
    return WatchedPlace(
        finding,
        TOUCH if is_global and change.fresh in (None, "None") else READ,
        change.route,
        module,
        is_sent=not is_global and id(holder) in sent and not ownership.is_definition(holder),
        set_by_imports=fresh_import.imports_that_make((change.place(), change.now)),
        is_assigned=form == graph.ATTRIBUTE and user_code.is_assigned(key),
    )


def _route_to_library_object(change: Difference) -> graph.Route:
    """Return the route to the library's object among whose attributes a difference lies, or ()."""
    for index, (holder, step) in enumerate(zip(change.holders, change.route, strict=True)):
        is_attribute = step[0] == graph.ATTRIBUTE and step != fingerprints.CONTEXT_VALUE
        if is_attribute and fingerprints.is_library_class(type(holder)):
            return change.route[:index]
    return ()


def _spell(module: str, route: graph.Route) -> str:
    return path_of_global(module, route[0][1]) + graph.format_route(route[1:])


def _describe_change(kind: str | None, module: str, change: Difference) -> Finding:
    value, name, path = change.value(), change.route[0][1], _spell(module, change.route)
    is_global, looks_same = len(change.route) == 1, change.now == change.fresh
    values = (change.now or ABSENT, (change.fresh or ABSENT) + ", with other contents" * looks_same)
    site = user_code.change_site([key for _, key in change.route if type(key) is str])
    code, message, rewrite = Code.GLOBAL, DIFFERS.format(path), _assignment(kind, module, change)
    if change.route[-1] == fingerprints.SUBCLASSES:
        code, site = Code.REGISTRY, NOWHERE
        rewrite = Rewrite("Define the subclasses in a module that the top level imports.")
    elif any(issubclass(type(holder), type) for holder in change.holders):
        code = Code.CLASS_ATTRIBUTE
    elif change.route[-1][0] == graph.KEY and change.fresh is None:
        code = Code.REGISTRY
    elif is_global and change.fresh is None and issubclass(type(value), ModuleType):
        rewrite = Rewrite(f"Import {name} at the top level, outside the main guard.")
    elif looks_same and issubclass(type(value), type):  # As after an ABC's `register`.
        code, rewrite = Code.REGISTRY, Rewrite("Define it, and register with it, only at import.")
    elif is_global and ownership.is_definition(value) and value.__name__ == name:
        rewrite = Rewrite("Define or import it at the top level, outside the main guard.")
        if user_code.defines(value):
            code, site = Code.NOT_IMPORTABLE, user_code.definition_site(value)
            message = f"Worker code uses {path}, and importing its module does not define it."
    elif rewrite.fix is None and layout.module_name_of(type(value)) == "unittest.mock":
        rewrite = rewrites.for_statements(kind, [site])
    return Finding(code, site, path, message, rewrite, values)


def _assignment(kind: str | None, module: str, change: Difference) -> Rewrite:
    """Return the rewrite that assigns the parent's value in each worker."""
    forms = (graph.ATTRIBUTE, graph.KEY, graph.ITEM)  # The steps that can be written as Python.
    steps = itertools.takewhile(lambda s: s[0] in forms and str(s[1])[:2] != "__", change.route)
    route = tuple(step for step in steps if step != fingerprints.CONTEXT_VALUE)
    target = _spell(module, route)
    if len(route) < len(change.route) and type(change.holders[len(route)]) is FunctionType:
        # Pickle sends a function by name. Of its parts, only the defaults can be assigned.
        if change.route[len(route)][1] != "__defaults__":
            return rewrites.for_state(kind, None)
        return rewrites.for_global(kind, module, change.route[: len(route) + 1])
    imports = [] if module == "__main__" else [f"import {module}"]
    if change.route[-1] == fingerprints.CONTEXT_VALUE:
        return rewrites.for_state(kind, f"{target}.set({{value}})", f"{target}.get()", imports)
    if route[-1][0] == graph.KEY:  # In place, since other modules may hold the same dict.
        target = _spell(module, route[:-1])
        statement = f"{target}.clear()\n{target}.update({{value}})"
        return rewrites.for_state(kind, statement, f"dict({target})", imports)
    return rewrites.for_global(kind, module, route)


def _made_again(kind: str | None, sent: set[int]) -> Iterator[WatchedPlace]:
    """Yield the globals of which each import makes its own, and those computed from them."""
    now = fresh_import.Environment.current()
    for module, namespace in user_code.modules().items():
        source, then = source_of(namespace), fresh_import.environments.get(module, now)
        causes: dict[str, tuple[str, Site]] = {}
        for name, expression, site in _assignments(source):
            value = namespace.get(name)
            for route, shared in _shared_parts(name, value):
                why = f"it is {names.describe(type(shared))}, and each worker would get its own"
                place = _made_again_place(kind, module, route, shared, why, site)
                yield place._replace(is_sent=len(route) > 1 and id(value) in sent)
            reason = _why_different(expression, source, then, now)
            if _has_random_weights(value, source):
                reason = "its weights are drawn with no seed"
            inherited = (causes[word] for word in words(expression) if word in causes)
            cause = (reason, site) if reason else next(inherited, None)
            causes.pop(name, None)
            if cause is not None and name in namespace:
                causes[name] = cause
        for name, cause in causes.items():
            yield _made_again_place(
                kind, module, ((graph.ATTRIBUTE, name),), namespace[name], *cause
            )


def _made_again_place(
    kind: str | None, module: str, route: graph.Route, value: object, why: str, site: Site
) -> WatchedPlace:
    path, rewrite = _spell(module, route), rewrites.for_global(kind, module, route)
    message = f"Worker code uses {path}, which each worker's import makes again: {why}."
    shown = (show(value), "another, of the worker's own")
    finding = Finding(Code.MADE_AGAIN, site, path, message, rewrite, shown, subject=path)
    return WatchedPlace(finding, TOUCH, route, module)


def _assignments(source: Source) -> Iterator[tuple[str, ast.expr, Site]]:
    """Yield each global that an import assigns, with its expression. Classes come last."""
    for node in sorted(source.nodes(ast.Assign, ast.AnnAssign), key=lambda node: node.lineno):
        is_in_class = any(isinstance(outer, ast.ClassDef) for outer in source.ancestors(node))
        if node.value is not None and source.runs_at_import(node) and not is_in_class:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for part in (part for target in targets for part in ast.walk(target)):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id, node.value, source.site_of(node)
    for cls in (node for node in source.statements if isinstance(node, ast.ClassDef)):
        yield cls.name, ast.Constant(None), source.site_of(cls)


def _why_different(
    value: ast.expr, source: Source, then: fresh_import.Environment, now: fresh_import.Environment
) -> str | None:
    """Say why an expression would have another value `now` than it had `then`, if it would."""
    named = words(value)
    for call in (
        n for n in ast.walk(value) if isinstance(n, ast.Call) and source.runs_at_import(n)
    ):
        word, text = last_word(call.func), ast.unparse(call.func)
        if _NEW_EACH_TIME.fullmatch(word) and (word != "time" or not call.args):  # datetime.time(9)
            return f"{text}() gives another value each time"
        uses_global_stream = re.match(r"(np\.|numpy\.)?random\.|torch\.", text)
        if uses_global_stream and _RANDOM_DRAW.fullmatch(word) and not _seeds_at_import(source):
            return f"{text}() has no seed"
        if (
            word in _USES_WORKING_DIRECTORY
            and then.folder != now.folder
            and "__file__" not in named
        ):
            return "the working directory has changed since"
    for word in named if named & {"environ", "getenv"} else ():
        if then.variables.get(word) != now.variables.get(word):
            return f"the environment variable {word} has changed since"
    return None


def _has_random_weights(value: Any, source: Source) -> bool:
    """Whether a value is a torch model, in a file that neither seeds nor loads its weights."""
    if not fingerprints.is_model(value) or next(value.parameters(), None) is None:
        return False
    return not _seeds_at_import(source) and not any(map(_SETS_WEIGHTS.search, source.words))


def _seeds_at_import(source: Source) -> bool:
    calls = filter(source.runs_at_import, source.nodes(ast.Call))
    return any("seed" in last_word(call.func).lower() for call in calls)


def _shared_parts(name: str, value: object) -> Iterator[tuple[graph.Route, object]]:
    """Yield the objects in or near a global that a forked worker would share with its parent."""
    pending: list[tuple[graph.Route, object]] = [(((graph.ATTRIBUTE, name),), value)]
    for route, obj in pending:
        if _is_shared(obj):
            yield route, obj
        elif len(pending) < _SHARED_OBJECT_BUDGET and (
            issubclass(type(obj), dict | list | tuple | type) or user_code.defines(type(obj))
        ):
            parts = fingerprints.parts_of(obj, _SHARED_OBJECT_BUDGET)
            pending += (((*route, step), part) for step, part in parts)


def _is_shared(obj: Any) -> bool:
    """Whether fork shares an object. A file's mapping is left out: an import maps the same file."""
    if fingerprints.is_array(obj):
        return fingerprints.is_shared(obj) and not hasattr(obj, "filename")
    homes = [names.name_of(base)[0].split(".") for base in layout.class_field(type(obj), "__mro__")]
    if any(home[0] in mp.PACKAGES and home[-1] in _SHARING_MODULES for home in homes):
        return True
    if ["_ctypes"] in homes:
        return hasattr(obj, "_wrapper")  # `RawValue` and `RawArray` set this.
    return type(obj) is mmap.mmap and not obj.closed and not _has_file(obj)


def _has_file(mapped: mmap.mmap) -> bool:
    try:
        return os.name != "nt" and mapped.size() >= 0
    except OSError:
        return False


def _watch_import_effects(watches: Watches, kind: str | None) -> None:
    """Add what an import would do again, and the modules whose files have been edited."""
    for effect, absolute_path in list(fresh_import.effects.items()):
        module, site = effect.module, effect.site
        if harm := _harm_of(effect, absolute_path, kind):
            message = f"Each worker imports {module} again, and this line then {harm[0]}."
            finding = Finding(Code.IMPORT_EFFECT, site, module, message, Rewrite(harm[1]))
            watches.imports.append((fresh_import.importers({module}), finding))
        # A fork seeds the `random` module anew, and so does a DataLoader's worker.
        if effect.kind == fresh_import.SEEDS and module in watches.modules and kind != pools.LOADER:
            text = (
                "Each worker's import seeds the random module again, so all draw the same numbers."
            )
            shown = ("other numbers in each worker", "the same numbers in each")
            finding = Finding(Code.IMPORT_EFFECT, site, "random", text, Rewrite(_MOVE), shown)
            watches.draws.append(finding)
    for module, record in list(fresh_import.records.items()):
        source = source_of(record.namespace)
        path = source.path or ""
        if record.file_stamp not in (None, fresh_import.file_stamp(path)) and _was_edited(source):
            message = (
                f"The file of {module} was changed or removed while the program ran. A worker would"
                " import what is there now."
            )
            advice = "Leave the file alone until the workers have started, or run from a copy."
            finding = Finding(Code.NOT_IMPORTABLE, (path, 1), module, message, Rewrite(advice))
            watches.imports.append((fresh_import.importers({module}), finding))


def _was_edited(source: Source) -> bool:
    try:
        with open(source.path or "", encoding="utf-8-sig", errors="replace") as file:
            return file.read().split() != "".join(source.lines).split()
    except OSError:
        return True


def _harm_of(effect: fresh_import.Effect, path: str, kind: str | None) -> tuple[str, str] | None:
    """Return what harm an effect does when it is repeated, and the advice, or None if none."""
    if effect.kind == fresh_import.PRINTS:
        return "uses the console again", _MOVE
    if effect.kind == fresh_import.MAKES_FOLDER:
        return "fails, as the folder is there", "Give it exist_ok=True, with os.makedirs."
    if effect.kind == fresh_import.REMOVES:
        return "removes what is there by that time", _MOVE
    if effect.kind == fresh_import.APPENDS:
        return f"opens {effect.path} for writing again", _MOVE
    is_overwritten = effect.kind == fresh_import.OVERWRITES
    if is_overwritten and fresh_import.file_stamps.get(path) != fresh_import.file_stamp(path):
        return f"empties {effect.path}, which has been written to since", _MOVE
    if effect.kind == fresh_import.READS and os.path.abspath(effect.path) != path:
        advice = "Make the path absolute, as with pathlib.Path(__file__).parent / name."
        return f"looks for {effect.path} in another working directory", advice
    if effect.kind == fresh_import.ADDS_EXIT_HOOK and kind is None:
        return "registers a hook that runs as the worker exits", _MOVE
    return None

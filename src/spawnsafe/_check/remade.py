"""Finds what a worker's own import would do again, or would make differently."""

from __future__ import annotations

import ast
import mmap
import os
import re
from collections.abc import Iterator
from typing import Any

from .._compat import layout, mp, pools
from .._inspect import graph, names, source_files
from .._snapshot.headers import path_of_global
from . import baseline, findings, fingerprints, imports, rewrites, scope
from .findings import Code, Finding, Rewrite, Site, Slot

_EACH_TIME = re.compile(
    r"time|time_ns|perf_counter|monotonic|now|utcnow|uuid[14]|getpid|urandom|token_\w+|mk[ds]temp"
    r"|(Named)?Temporary(Directory|File)"
)
_DRAWS = re.compile(r"rand[a-z_]*|normal|uniform|choice|permutation|sample|getrandbits")
_SETS_WEIGHTS = re.compile(
    r"^load|_?pretrained|^(init|data|Parameter|weights)$|^(copy|fill|zero)_$"
)
_OF_FOLDER = {"getcwd", "cwd", "abspath", "resolve", "absolute"}
_SHARED = (
    "synchronize",
    "queues",
    "sharedctypes",
    "connection",
    "managers",
    "shared_memory",
    "pool",
)
_NEARBY = 40
_UNDER_GUARD = (
    'Move it under `if __name__ == "__main__":`, or into a function that is called there.'
)


def globals_(kind: str | None, sent: set[int]) -> Iterator[Slot]:
    """Yield the globals that each import makes for itself."""
    for module, namespace in scope.own_modules().items():
        source = source_files.file(str(namespace.get("__file__")))
        tainted: dict[str, tuple[str, Site]] = {}
        for statement, name in _assignments(source):
            why = _why_another(statement.value, source, module)
            if _has_random_weights(namespace.get(name), source):
                why = "its weights are drawn with no seed"
            derived = (
                tainted[word] for word in source_files.words(statement.value) if word in tainted
            )
            cause = (why, (source.path, statement.lineno)) if why else next(derived, None)
            tainted.pop(name, None)
            if cause is not None and name in namespace:
                tainted[name] = cause
        for statement, name in _assignments(source):
            for route, shared in _shared_parts(name, namespace.get(name)):
                what = f"it is {names.describe(type(shared))}, and each worker would get its own"
                slot = _slot(kind, module, route, what, (source.path, statement.lineno), shared)
                yield slot._replace(is_sent=len(route) > 1 and id(namespace[name]) in sent)
        for name, (why, site) in tainted.items():
            yield _slot(kind, module, ((graph.ATTRIBUTE, name),), why, site, namespace[name])


def _assignments(source: source_files.File) -> Iterator[tuple[Any, str]]:
    nodes = (node for node in source.parents if isinstance(node, ast.Assign | ast.AnnAssign))
    for node in sorted(nodes, key=lambda node: node.lineno):
        if node.value is not None and source.runs_at_import(node):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            is_top = not any(isinstance(outer, ast.ClassDef) for outer in source.around(node))
            stored = (part for target in targets for part in ast.walk(target) if is_top)
            yield from (
                (node, part.id)
                for part in stored
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            )
    for cls in (node for node in source.tree.body if isinstance(node, ast.ClassDef)):
        yield ast.Assign([], ast.Constant(None), lineno=cls.lineno), cls.name


def _why_another(value: ast.expr, source: source_files.File, module: str) -> str | None:
    then = baseline.process_environment.get(module)
    now = baseline.Surroundings.current()
    calls = (n for n in ast.walk(value) if isinstance(n, ast.Call) and source.runs_at_import(n))
    for call in calls:
        word, text = source_files.last_word(call.func), ast.unparse(call.func)
        is_global_draw = _DRAWS.fullmatch(word) and re.match(
            r"(np\.|numpy\.)?random\.|torch\.", text
        )
        if _EACH_TIME.fullmatch(word) and (word != "time" or not call.args):
            return f"{text}() gives another value each time"
        if is_global_draw and not _seeds(source):
            return f"{text}() has no seed"
        has_moved = then is not None and then.folder != now.folder
        if word in _OF_FOLDER and has_moved and "__file__" not in source_files.words(value):
            return "the working directory has changed since"
    if then and not {"environ", "getenv"}.isdisjoint(source_files.words(value)):
        for word in source_files.words(value):
            if then.environment.get(word) != now.environment.get(word):
                return f"the environment variable {word} has changed since"
    return None


def _has_random_weights(value: Any, source: source_files.File) -> bool:
    if not fingerprints.is_model(value) or next(value.parameters(), None) is None or _seeds(source):
        return False
    return not any(map(_SETS_WEIGHTS.search, source.words))


def _seeds(source: source_files.File) -> bool:
    calls = (n for n in source.parents if isinstance(n, ast.Call) and source.runs_at_import(n))
    return any("seed" in source_files.last_word(call.func).lower() for call in calls)


def _shared_parts(name: str, value: object) -> Iterator[tuple[graph.Route, object]]:
    pending: list[tuple[graph.Route, object]] = [(((graph.ATTRIBUTE, name),), value)]
    for route, part in pending:
        if _is_shared(part):
            yield route, part
        elif len(pending) < _NEARBY and (
            issubclass(type(part), dict | list | tuple | type) or scope.is_own_code(type(part))
        ):
            pending += (
                ((*route, step), held) for step, held in fingerprints.parts_of(part, _NEARBY)
            )


def _is_shared(obj: Any) -> bool:
    """Whether fork would let a worker share it with the parent."""
    if fingerprints.is_array(obj):
        return fingerprints.is_shared(obj) and not hasattr(obj, "filename")
    homes = [names.name_of(base)[0].split(".") for base in layout.class_field(type(obj), "__mro__")]
    if any(home[0] in mp.PACKAGES and home[-1] in _SHARED for home in homes):
        return True
    if any(home == ["_ctypes"] for home in homes):
        return hasattr(obj, "_wrapper")
    return type(obj) is mmap.mmap and not obj.closed and not _has_file(obj)


def _has_file(mapped: mmap.mmap) -> bool:
    try:
        return os.name != "nt" and mapped.size() >= 0
    except OSError:
        return False


def _slot(
    kind: str | None, module: str, route: graph.Route, why: str, site: Site, value: object
) -> Slot:
    name = path_of_global(module, route[0][1])
    path = name + graph.format_route(route[1:])
    first = f"import {module}" if module != "__main__" else f"global {name}" * (len(route) == 1)
    finding = Finding(
        Code.MADE_AGAIN.value,
        site,
        path,
        f"Worker code uses {path}, which each worker's import makes again: {why}.",
        rewrites.for_state(kind, f"{path} = value", path, first),
        (fingerprints.show(value), "another, of the worker's own"),
        subject=path,
    )
    return Slot(finding, findings.TOUCH, (module,), route)


def effects(kind: str | None) -> Iterator[tuple[frozenset[str], Finding]]:
    """Yield what an import does outside its process, with the modules that lead to that import."""
    for effect, path in list(imports.effects.items()):
        described = _describe(effect, path, kind)
        if described is not None:
            message = f"Each worker imports {effect.module} again, and this line {described[0]}."
            code, rewrite = Code.IMPORT_EFFECT.value, Rewrite(described[1])
            finding = Finding(code, effect.site, effect.module, message, rewrite)
            yield baseline.importers({effect.module}), finding
    for module, record in list(baseline.modules.items()):
        path = str(record.namespace.get("__file__"))
        if record.stamp not in (None, baseline.stamp(path)) and _was_edited(path):
            finding = Finding(
                Code.NOT_IMPORTABLE.value,
                (path, 1),
                module,
                f"The file of {module} was changed or removed while the program ran. A worker would"
                " import what is there now.",
                Rewrite("Leave the file alone until the workers have started, or run from a copy."),
            )
            yield baseline.importers({module}), finding


def _was_edited(path: str) -> bool:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read().split() != "".join(source_files.file(path).lines).split()
    except OSError:
        return True


def _describe(effect: imports.Effect, path: str, kind: str | None) -> tuple[str, str] | None:
    if effect.kind == imports.PRINTS:
        return "then uses the console again", _UNDER_GUARD
    if effect.kind == imports.MAKES:
        return "then fails, as the folder is there", "Give it exist_ok=True, with os.makedirs."
    if effect.kind == imports.REMOVES:
        return "then removes what is there by that time", _UNDER_GUARD
    if effect.kind == imports.APPENDS:
        return f"then opens {effect.path} for writing again", _UNDER_GUARD
    if effect.kind == imports.OVERWRITES and imports.stamps.get(path) != baseline.stamp(path):
        return f"then empties {effect.path}, which has been written to since", _UNDER_GUARD
    if effect.kind == imports.READS and os.path.abspath(effect.path) != path:
        cure = "Make the path absolute, as with pathlib.Path(__file__).parent / name."
        return f"then looks for {effect.path} in another working directory", cure
    if effect.kind == imports.HOOKS and kind is None:
        return "then registers a hook that runs as the worker exits", _UNDER_GUARD
    return None


def seeds(kind: str | None, modules: set[str]) -> Iterator[Finding]:
    """Yield the seeding of the random module by an import. A fork seeds it anew."""
    for effect in list(imports.effects):
        if effect.kind == imports.SEEDS and effect.module in modules and kind != pools.LOADER:
            yield Finding(
                Code.IMPORT_EFFECT.value,
                effect.site,
                "random",
                "Each worker's import seeds the random module again, so all draw the same numbers.",
                Rewrite(_UNDER_GUARD),
                ("other numbers in each worker", "the same numbers in each"),
            )

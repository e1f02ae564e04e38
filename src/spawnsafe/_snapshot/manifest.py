"""Says roughly what a snapshot holds and leaves behind, and warns once of a very heavy global."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import _state
from .._compat.layout import SCALARS
from .._inspect import bytecode, graph, names, sites
from .._pickling import placeholder
from .._pickling.recipes import SIZES, Uncarried, find_for_class
from . import worker_options
from .headers import path_of_global
from .program import Program
from .pruning import Pruner, size_of

_SAMPLE, _DEEPEST, _MOST_VISITS, _MOST_SHOWN = 24, 6, 20_000, 4
_NOTABLE = 100_000
_CONTAINERS = (dict, list, tuple, set, frozenset)
_has_warned = _state.Value(False)

Weighed = tuple[str, int]


class Manifest(NamedTuple):
    """The size is exact. Those of the parts are estimates, from samples of large containers."""

    size: int
    heaviest: list[Weighed]
    left_behind: list[Weighed]


class _Scales:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def parts(self, path: str, obj: Any, depth: int = 0) -> list[Weighed]:
        """Return an object's weight, split among its attributes where those explain it."""
        kind = type(obj)
        if id(obj) in self._seen or issubclass(kind, (type, ModuleType, FunctionType)):
            return []
        self._seen[id(obj)] = obj
        own = [(path, size_of(obj))]
        is_whole = id(kind) in SCALARS or find_for_class(SIZES, kind) is not None
        if is_whole or depth > _DEEPEST or len(self._seen) > _MOST_VISITS:
            return own
        base: Any = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
        count = 0 if base is None else base.__len__(obj)
        if count > _SAMPLE:
            items = dict.items(obj) if base is dict else base.__iter__(obj)
            step = count // _SAMPLE if base is list or base is tuple else 1
            some = list(itertools.islice(items, 0, step * _SAMPLE, step))
            weight = sum(size for one in some for _, size in self.parts("", one, depth + 1))
            return [(path, own[0][1] + weight * count // len(some))]
        edges = graph.edges(obj, _SAMPLE)
        inner = [
            p
            for s, part in edges
            for p in self.parts(path + graph.format_route((s,)), part, depth + 1)
        ]
        total = sum(size for _, size in own + inner)
        large = [(name, size) for name, size in inner if size * 10 >= total and "._" not in name]
        rest = total - sum(size for _, size in large)
        return [*large, (path, rest)] if rest * 3 < total else [(path, total)]


def _globals(program: Program) -> Iterator[tuple[str, str, object]]:
    for module, namespace in program.globals.items():
        yield from ((module, name, value) for name, value in namespace.items() if type(name) is str)


def describe(
    size: int,
    direct: Sequence[tuple[str, object]],
    program: Program,
    carried: dict[str, set[str]],
    uncarried: list[Uncarried],
) -> Manifest:
    """Return the manifest of a snapshot of `size` bytes."""
    scales = _Scales()
    sent = [part for label, value in direct for part in scales.parts(label, value)]
    own = [entry for entry in _globals(program) if entry[:2] not in program.ipython_globals]
    for module, name, value in own:
        if name in carried[module] and not name.startswith("__"):
            sent += scales.parts(path_of_global(module, name), value)
    left = [(names.describe(type(leaf.obj)), 0) for leaf in uncarried]
    for module, name, value in own:
        if name not in carried[module]:
            path = path_of_global(module, name)
            left.append((path, sum(weight for _, weight in scales.parts(path, value))))
    notable = [part for part in sent if part[1] * 50 >= size and part[1] > _NOTABLE]
    return Manifest(size, _heaviest(notable)[:_MOST_SHOWN], _heaviest(list(dict.fromkeys(left))))


def _heaviest(parts: list[Weighed]) -> list[Weighed]:
    return sorted(parts, key=lambda part: -part[1])


def warn_of_heavy_global(size: int, program: Program, pruner: Pruner) -> None:
    """Do so if one makes at least a third of a snapshot, and the program did not ask for it."""
    heavy = set() if _has_warned.value else set(map(id, pruner.heavy))
    weighed = [
        (sum(weight for _, weight in _Scales().parts("", value)), module, name)
        for module, name, value in _globals(program)
        if id(value) in heavy
        and (module, name) not in worker_options.overrides
        and pruner.possible.wants(module, name)
    ]
    weight, module, name = max(weighed, default=(0, "", ""))
    if weight * 3 < size:
        return
    _has_warned.value = True
    path = path_of_global(module, name)
    namers = (code for code in pruner.possible.code if name in bytecode.mentions(code))
    code = next(namers, None)
    keeper = "worker code reads its module's globals by computed names"
    keeper = keeper if code is None else f"{code.co_name} names it, at {sites.of_code(code)}"
    placeholder.print_notice(
        f"the global {path} is about {weight / 1e6:,.0f} MB, and is sent to the workers because"
        f" {keeper}. If they do not need it, call spawnsafe.exclude({path!r}). If they do,"
        f" spawnsafe.keep({path!r}) ends this warning."
    )

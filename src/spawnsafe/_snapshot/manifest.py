"""Says roughly what a snapshot holds and leaves behind, and warns once of a very heavy global.

`capture` imports this only for `run --report`, or for a snapshot of hundreds of megabytes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import _state
from .._diagnose.sizes import Estimator, PartSize
from .._inspect import bytecode, names, sites
from .._pickling import placeholder
from .._pickling.recipes import Uncarried
from . import worker_options
from .headers import path_of_global
from .program import Program
from .pruning import Pruner

_MOST_SHOWN, _NOTABLE_BYTES = 4, 100_000  # A part shown must also be 2% of the snapshot.
_has_warned = _state.Value(False)


class Manifest(NamedTuple):
    """A snapshot's exact size, and estimates for its parts. Each list has the heaviest first."""

    size: int
    heaviest: list[tuple[str, int]]  # Expressions such as `data.rows`, and their bytes.
    left_behind: list[tuple[str, int]]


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
    """Return the manifest of a snapshot of `size` bytes. `direct` is its target and arguments."""
    estimator = Estimator()
    sent = [part for label, value in direct for part in estimator.split(label, value)]
    user_globals = [one for one in _globals(program) if one[:2] not in program.ipython_globals]
    for module, name, value in user_globals:
        if name in carried[module] and not name.startswith("__"):
            sent += estimator.split(path_of_global(module, name), value)
    left = [PartSize(names.describe(type(item.obj)), 0) for item in uncarried]
    for module, name, value in user_globals:  # Last: a part that is also sent counts as sent.
        if name not in carried[module]:
            left.append(PartSize(path_of_global(module, name), estimator.total(value)))
    notable = [part for part in sent if part.size * 50 >= size and part.size > _NOTABLE_BYTES]
    return Manifest(size, _by_size(notable)[:_MOST_SHOWN], _by_size(dict.fromkeys(left)))


def _by_size(parts: Iterable[PartSize]) -> list[tuple[str, int]]:
    return sorted(parts, key=lambda part: -part[1])


def warn_of_heavy_global(size: int, program: Program, pruner: Pruner) -> None:
    """Warn if one global makes a third of a snapshot, and the program has not called `keep`."""
    heavy = set() if _has_warned.value else set(map(id, pruner.heavy))
    weighed = [
        (Estimator().total(value), module, name)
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
    code = next((code for code in pruner.possible.code if name in bytecode.mentions(code)), None)
    reason = "worker code reads its module's globals by computed names"
    reason = reason if code is None else f"{code.co_name} names it, at {sites.of_code(code)}"
    placeholder.print_notice(
        f"the global {path} is about {weight / 1e6:,.0f} MB, and is sent to the workers because"
        f" {reason}. If they do not need it, call spawnsafe.exclude({path!r}). If they do,"
        f" spawnsafe.keep({path!r}) ends this warning."
    )

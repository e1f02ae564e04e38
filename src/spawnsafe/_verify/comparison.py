"""Walks a worker's objects in step with its parent's picture, and lists where they part."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterator
from typing import Any

from .._ownership import namespace_of
from .._pickling.tombstone import is_tombstone
from .._records import NamedTuple
from . import contents
from .picture import Exemptions, Node

ABSENT, NOT_CARRIED = "nothing", "a placeholder, which raises when it is used"
_MUTABLE = (dict, list, set)


class Difference(NamedTuple):
    path: str
    in_parent: str
    in_worker: str
    # Whether both have a value here from an import: a time, say, or the order of a set.
    is_from_import: bool = False


def differences(
    roots: dict[str, int], nodes: list[Node], extra: dict[str, object], exemptions: Exemptions
) -> Iterator[Difference]:
    """Yield each at its shortest path. Nothing beneath a difference is compared."""
    own = {**sys.modules, **extra}
    pending = collections.deque((name, at, own[name]) for name, at in roots.items() if name in own)
    met = {at: (path, obj) for path, at, obj in pending}
    while pending:
        path, at, obj = pending.popleft()
        theirs = nodes[at][1]
        is_module = roots.get(path) == at and path not in extra
        ours = dict(contents.globals_of(obj) if is_module else contents.parts(obj))
        for step in (step for step in ours if step not in theirs):
            if _is_extra(obj, step, ours[step], exemptions):
                yield Difference(
                    _joined(path, step), ABSENT, contents.label(ours[step]), nodes[at][2]
                )
        for step, expected in theirs.items():
            if expected is None:
                continue
            part = ours.get(step, ours)
            if (
                step.startswith(".<result")
                and (part is ours or contents.is_scalar(part))
                and nodes[at][2]
            ):
                continue
            wanted = nodes[expected][0] if isinstance(expected, int) else expected
            if type(expected) is int and expected in met and met[expected][1] is part:
                continue
            found = (
                ABSENT
                if part is ours
                else NOT_CARRIED
                if is_tombstone(part)
                else contents.label(part)
            )
            if found != wanted:
                if part is ours or not exemptions.has_value(part) or found is NOT_CARRIED:
                    yield Difference(
                        _joined(path, step),
                        wanted,
                        found,
                        (nodes[at][2] or (type(expected) is int and nodes[expected][2]))
                        and found not in (ABSENT, NOT_CARRIED),
                    )
            elif type(expected) is int and expected not in met:
                met[expected] = (_joined(path, step), part)
                pending.append((met[expected][0], expected, part))
            elif type(expected) is int and type(part) in _MUTABLE:
                yield Difference(
                    _joined(path, step), f"the same as {met[expected][0]}", "a copy", nodes[at][2]
                )


def _is_extra(owner: Any, step: str, value: object, exemptions: Exemptions) -> bool:
    """Loading a snapshot makes calls and imports, and so adds to caches and to ABCs."""
    if step.startswith((".<result", ".<registered")) or namespace_of(value):
        return False
    return not exemptions.has_step(owner, step) and not exemptions.has_value(value)


def _joined(path: str, step: str) -> str:
    return step[1:] if path == "__main__" else path + step

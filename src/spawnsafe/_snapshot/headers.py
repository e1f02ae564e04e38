"""What a worker must know before it can load a snapshot. It holds none of the user's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._compat.records import NamedTuple
from .._inspect import graph


class RemadeValue(NamedTuple):
    """A value to take from the run."""

    route: graph.Route  # From the module.
    kind: str | None  # The name of its class, unless it failed to load.
    progress: object  # What the parent has done with it, as far as that can be told.
    is_lazy: bool  # Whether worker code makes it where it is missing.


class Rerun(NamedTuple):
    """What to run in one module, and what to take from that."""

    module: str
    codes: list[bytes]
    lines: list[int]
    needs: list[RemadeValue]


if TYPE_CHECKING:
    from .._libraries.import_replay import Import
    from .._pickling.references import SharedContainer
# A user module's names in `sys.modules`, and the globals that an import gives it.
ModuleHeader = tuple[list[str], dict[str, Any]]


class LatePart(NamedTuple):
    """What a worker imports, and then loads from a second pickle, only when something asks."""

    imports: list[Import]
    names: frozenset[str]  # The user's globals in that pickle.
    triggers: set[str]  # Importing one of these modules is asking.


class SnapshotHeader(NamedTuple):
    imports: list[Import]
    marks: dict[str, bool]  # The packages that are marked as libraries, or as the user's.
    by_value: set[str]  # Libraries' modules that travel as the user's do.
    module_headers: list[ModuleHeader]
    containers: list[SharedContainer]
    interned: list[str]
    constants: list[tuple[str, str, str]]
    reruns: list[Rerun]
    names: dict[str, set[str]]
    class_tokens: list[bytes]
    bulk: int | None  # The block that holds the last seeds, marshalled.
    late: LatePart | None


def path_of_global(module: str, name: str) -> str:
    """Return a global's name as an error message gives it."""
    return name if module == "__main__" else f"{module}.{name}"

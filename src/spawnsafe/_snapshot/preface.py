"""What a worker must know before it can load a snapshot. It holds none of the user's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._records import NamedTuple

if TYPE_CHECKING:
    from .._libraries.places import Path
    from .rerun import Need

# A user module's names in `sys.modules`, and the globals that an import gives it.
Shell = tuple[list[str], dict[str, Any]]


class Preface(NamedTuple):
    libraries: list[str]
    shells: list[Shell]
    containers: list[Path]
    interned: list[str]
    assigned: frozenset[str]  # The attributes that the user's code may assign.
    constants: list[tuple[str, str, str]]
    run_again: list[str]
    needs: list[Need]
    names: dict[str, set[str]]
    class_tokens: list[bytes]
    bulk: int | None  # The block that holds the last seeds, marshalled.
    deferred_libraries: list[str]
    deferred_names: frozenset[str]  # The globals in a second pickle, which needs those libraries.


def path_of_global(module: str, name: str) -> str:
    """Return a global's name as an error message gives it."""
    return name if module == "__main__" else f"{module}.{name}"

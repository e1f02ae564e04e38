"""The format of a snapshot: what `capture` writes and `restore` reads.

A worker first reads the `SnapshotHeader`, which holds none of the user's objects. It then loads a
`SnapshotRoot`, and, if the header has a `LatePart`, may later load a `LateRoot`. The `Late` classes
hold what is deferred (see `late_imports`). All the pickles share one memo, which begins with the
`memo_entries`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .._compat.layout import namespace_of
from .._compat.records import NamedTuple

if TYPE_CHECKING:
    from .._adapters.registry import CapturedSettings
    from .._inspect.graph import Route
    from .._libraries.import_replay import Import
    from .library_patches import LibraryState
    from .reporting import Loss
    from .worker_options import WorkerOptions

CALL = "<call>"  # In a `Rerun`, the `co_name` of a statement like `context.load(x)`.


class ModuleHeader(NamedTuple):
    """One of the user's modules, while it is still empty."""

    names: list[str]  # In `sys.modules`. The first is its own, and any others are aliases.
    import_globals: dict[str, Any]  # Those that an import gives it, such as `__file__`.


class Constant(NamedTuple):
    """A library's global that may be compared by identity, like `argparse.SUPPRESS` or `np.nan`."""

    module: str
    name: str
    value: str | float


class RemadeValue(NamedTuple):
    """A value that cannot be carried, and that a worker takes from a rerun (see `rerun_plan`)."""

    route: Route  # From the module. The first step names a global.
    kind: str | None  # `remade_values.kind_of` the parent's value. The new one must match.
    progress: object  # `remade_values.progress_of` the parent's value. The new one must match.
    is_lazy: bool  # Whether worker code makes the value on demand, as in `if client is None`.
    # `remade_values.checksum_of` the parent's value. The worker warns if it differs.
    checksum: object
    has_copy: bool = False  # Whether the worker has it too as its hooks give it (see `own_hooks`).


class Rerun(NamedTuple):
    """The top-level statements to run again in one module, and the values to take from them."""

    module: str
    codes: list[bytes]  # Marshalled.
    lines: list[int]
    values: list[RemadeValue]
    setting: str | None = None  # If it is run for what it does to a library: the path that it sets.
    wider_codes: Sequence[bytes] = ()  # More statements, to run if the `codes` raise an exception.


class LatePart(NamedTuple):
    """What a worker imports, and then loads from the `LateRoot`, only when it is needed."""

    imports: list[Import]
    names: frozenset[str]  # The user's globals in the `LateRoot`.
    triggers: set[str]  # Importing any of these modules loads the late part.
    settings: list[Rerun]


class DefinitionsHeader(NamedTuple):
    """Describes the pickle of a `DefinitionCache`, and lists its memo entries."""

    token: bytes  # Random. While it stays the same, so does the pickle.
    modules: list[str]
    interned: list[str]
    constants: list[Constant]


class Definitions(NamedTuple):
    """All that it takes to load a `DefinitionCache` apart from a snapshot."""

    header: DefinitionsHeader
    modules: list[ModuleHeader]
    pickled: bytes


class SnapshotHeader(NamedTuple):
    imports: list[Import]
    warmed_up: list[str]  # From `_adapters.warmed_up`.
    marks: dict[str, bool]  # By package: True if declared to be a library, False if the user's.
    by_value: set[str]  # Libraries' modules that travel as the user's do.
    modules: list[ModuleHeader]
    interned: list[str]
    constants: list[Constant]
    reruns: list[Rerun]
    settings: list[Rerun]  # See `library_settings`.
    names: dict[str, set[str]]  # For each of the user's modules, the globals that were not pruned.
    class_tokens: list[bytes]
    late: LatePart | None
    unvouched: str | None  # From `compiled_libraries.first_unvouched`, for a DataLoader's workers.
    definitions: DefinitionsHeader | None = None  # Their pickle is the first attached block.


class LibraryPart(NamedTuple):
    """What a worker gives its libraries once a root is loaded."""

    state: LibraryState
    adapter_settings: list[CapturedSettings]
    losses: list[Loss]  # The losses that the worker, and not the parent, warns of.


class SnapshotRoot(NamedTuple):
    bindings: Sequence[object]  # `Call`s that fill the user's modules as they are unpickled.
    process: Any
    options: WorkerOptions
    import_values: list[bytes]  # From `library_state.marshalled_import_values`.
    libraries: LibraryPart


class LateRoot(NamedTuple):
    bindings: Sequence[object]
    libraries: LibraryPart


def memo_entries(modules: Iterable[object], scalars: Iterable[object]) -> list[object]:
    """Return the objects that are not pickled, since a worker has counterparts of its own.

    The pickle refers to each by its position. So the parent calls this with its objects, and the
    worker with their counterparts, both in the order of the header's lists. The `scalars`
    are the interned names, and then the constants.
    """
    with_globals = (part for module in modules for part in (module, namespace_of(module)))
    return [*with_globals, sys.modules, *scalars]


def path_of_global(module: str, name: str) -> str:
    """Return a global's name as an error message gives it."""
    return name if module == "__main__" else f"{module}.{name}"

"""The table of adapters that carry a library's settings, and the guide to writing an adapter.

An adapter is a few declarations at the top level of a file, which `_adapters.load` imports. For an
imaginary library, in `catalogue/geo.py`:

    from ..._libraries.paths import deny
    from ..._pickling.recipes import Recipe, Refusal, never_carried, reducer
    from ..registry import register

    # Settings that are kept in C: `_capture()` runs in the parent, `_restore(state)` in a worker.
    register("geo", _capture, _restore)

    @reducer("geo.Grid")          # Objects that pickle refuses: how a worker builds one again.
    def _reduce_grid(grid, attachments):
        return Recipe(type(grid), (grid.width, grid.height))

    @never_carried("geo.Session") # Objects that cannot travel: what their placeholder says.
    def _refuse_session(session):
        return Refusal("It is a live session.", "Open it in the worker.")

    # Changes to a library's globals are copied to workers by default. `deny` exempts these.
    deny("They describe the parent's threads.", "geo.pool", "_threads", "Pool._counter")

Few reducers need `attachments`, which takes the buffers and descriptors that go beside a pickle.
`catalogue/soundfile.py` is a model for a reader.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat import imports
from .._compat.layout import namespace_of
from .._compat.records import NamedTuple
from .._inspect.ownership import is_user_module

BY_ADAPTER = "Its adapter carries it."  # The commonest reason to `deny` a path.
Undo = Callable[[], object]


class Adapter(NamedTuple):
    """Carries one group of a library's settings."""

    library: str
    # Returns the state, or [] for "nothing to do". The state should hold no class of the library's
    # or the adapter's: unpickling such a class imports its module, which a worker may never need.
    capture: Callable[[], Any]
    restore: Callable[[Any], object]  # A top-level function, since a worker finds it by name.
    # For a reusable DataLoader worker: returns a function that brings the present settings back.
    # Needed only where `restore(earlier_state)` would not undo later changes.
    make_undo: Callable[[], Undo] | None


class CapturedSettings(NamedTuple):
    """What one adapter has read in the parent, as it travels in a snapshot."""

    library: str
    # The user's function, or the module and name of ours. With a name, a worker that never imports
    # the library never loads its adapter.
    restore: Callable[[Any], object] | tuple[str, str]
    state: Any


built_in: list[Adapter] = _state.container([])
# For a type that never travels, such as a tensor on a GPU: a checksum of an instance's contents. A
# worker that makes the instance again warns unless it gets the parent's checksum.
CHECKSUMS: dict[type | str, Callable[[Any], object]] = _state.container({})
# By library: whether the parent has done a slow set-up, and the function that does it. A worker or
# fork server calls that straight after its imports, so that it is done once and ahead of need.
WARM_UPS: dict[str, tuple[Callable[[], bool], Callable[[], None]]] = _state.container({})


def register(
    library: str,
    capture: Callable[[], Any],
    restore: Callable[[Any], object],
    *,
    make_undo: Callable[[], Undo] | None = None,
) -> None:
    """Add an `Adapter`, which runs if `library` is imported. So "sys" means "always"."""
    built_in.append(Adapter(library, capture, restore, make_undo))


def nothing_to_undo() -> Undo:
    """The `make_undo` of an adapter whose work a reusable worker does not undo."""
    return lambda: None


def is_imported(library: str) -> bool:
    """Whether a library is imported, and not just a mock or a user's module of the same name.

    One that another thread is halfway through is not: to use it would be to wait for that thread.
    """
    if not namespace_of(sys.modules.get(library)) or is_user_module(library):
        return False
    return imports.in_other_threads().isdisjoint((library, library.partition(".")[0]))

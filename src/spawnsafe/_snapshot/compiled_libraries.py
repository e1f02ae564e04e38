"""Finds, in the parent, the compiled libraries for whose state in C no adapter vouches.

Nothing can undo what an epoch has stored in C, such as a physics engine's connection. So a worker
is used again only if its code names none of those. `library_settings` asks about them too.
"""

from __future__ import annotations

import gc
import sys
from importlib.machinery import ExtensionFileLoader

from .. import _adapters, _state
from .._compat import struct_access
from .._compat.layout import module_name_of, namespace_of
from .._inspect import bytecode, ownership
from .._known_libraries import STATELESS
from .program import Program
from .pruning import Pruner

_MOST_PARTS = 10_000
_CALLING_C = ("ctypes", "cffi")
_FOREIGN_NAMES = frozenset({"ctypes", "CDLL", "c_int", "ffi"})  # Globals of modules that use those.
_compiled: set[str] = _state.container(set(_CALLING_C))  # Packages with an extension module.
_foreign: set[str] = _state.container(set())  # Packages that use ctypes or cffi.
_considered: set[str] = _state.container(set())  # Modules.


def unvouched(program: Program, *, foreign_too: bool) -> set[str]:
    """Return those that the program imports, perhaps with those that only use ctypes or cffi."""
    for name in sys.modules.keys() - _considered:
        _considered.add(name)
        namespace = namespace_of(sys.modules.get(name))
        if isinstance(namespace.get("__loader__"), ExtensionFileLoader):
            _compiled.add(ownership.package_of(name).lstrip("_"))
        # Many libraries use ctypes in a module such as `_winconsole`, only to ask Windows.
        elif not namespace.keys().isdisjoint(_FOREIGN_NAMES) and "win" not in name.lower():
            _foreign.add(ownership.package_of(name))
    vouched = _adapters.packages().difference(_CALLING_C) | {"", "spawnsafe", *STATELESS}
    suspects = (_compiled | _foreign if foreign_too else _compiled) - vouched
    return suspects & {name.partition(".")[0] for name in program.libraries}


def has_extension(package: str) -> bool:
    """Whether one of the `unvouched` packages has an extension module."""
    return package in _compiled


def ready_types(program: Program) -> None:
    """Finish the classes that an old extension has never passed to `PyType_Ready`.

    Such a class lacks even a type of its own, so that `issubclass` would crash on it.
    """
    suspects = unvouched(program, foreign_too=False)
    kinds = (k for k in program.values.kinds if ownership.package_of(module_name_of(k)) in suspects)
    level = program.values.of(kinds) if suspects else []
    for _ in range(2):  # A wrapper holds the compiled object itself, or in its `__dict__`.
        level = gc.get_referents(*level[:_MOST_PARTS])
        struct_access.ready_types_of(level)


def first_unvouched(program: Program, pruner: Pruner) -> str | None:
    """Return one that a DataLoader's workers may leave state in."""
    suspects = unvouched(program, foreign_too=False) if pruner.fixed_code else set()
    return min(suspects and suspects & used_by_workers(program, pruner), default=None)


def used_by_workers(program: Program, pruner: Pruner) -> set[str]:
    """Return the packages that worker code imports, or from which it can get at anything."""
    reach = pruner.likely
    used = {name for code in reach.code for name in bytecode.imports(code)}
    for namespace in program.globals.values():
        used.update(ownership.home_of(namespace[name]) for name in reach.wanted & namespace.keys())
    used.update(map(module_name_of, reach.kinds()))
    return {name.partition(".")[0] for name in used}

"""Finds, in the parent, a compiled library that a DataLoader's workers may leave state in.

Nothing can undo what an epoch has stored in C, such as a physics engine's connection. So a worker
is used again only if the compiled libraries that its code names are known to keep no such state,
or have an adapter that puts it back.
"""

from __future__ import annotations

import sys
from importlib.machinery import ExtensionFileLoader
from types import ModuleType

from .. import _adapters, _state
from .._compat.layout import namespace_of
from .._inspect import bytecode, ownership
from .program import Program
from .pruning import Pruner

# These compute only on what they are given, and so need no adapter.
_STATELESS = frozenset(
    {"torchvision", "torchaudio", "sklearn", "skimage", "tokenizers", "sentencepiece", "regex"}
    | {"yaml", "orjson", "ujson", "msgpack", "lz4", "nibabel", "imagecodecs", "psutil"}
)
_CALLING_C = ("ctypes", "cffi")
_compiled: set[str] = _state.container(set(_CALLING_C))  # Packages with an extension module.
_considered: set[str] = _state.container(set())  # Modules.


def first_unvouched(program: Program, pruner: Pruner) -> str | None:
    if not pruner.fixed_code:
        return None
    for name in sys.modules.keys() - _considered:
        _considered.add(name)
        if isinstance(namespace_of(sys.modules.get(name)).get("__loader__"), ExtensionFileLoader):
            _compiled.add(ownership.package_of(name).lstrip("_"))
    suspects = _compiled - {"", *_STATELESS} - _adapters.packages().difference(_CALLING_C)
    suspects &= {name.partition(".")[0] for name in program.libraries}
    if not suspects:
        return None
    reach = pruner.likely
    used = {name for code in reach.code for name in bytecode.imports(code)}
    for namespace in program.globals.values():
        used.update(_home_of(namespace[name]) for name in reach.wanted & namespace.keys())
    return min(suspects & {name.partition(".")[0] for name in used}, default=None)


def _home_of(value: object) -> str:
    if issubclass(type(value), ModuleType):
        return str(namespace_of(value).get("__name__"))
    if type(value) is type(len):
        return str(value.__module__)
    return ownership.defining_module(value)

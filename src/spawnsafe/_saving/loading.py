"""What each kind of part in a saved file makes. Files count on these kinds and their arguments."""

from __future__ import annotations

import contextlib
import functools
import importlib
import marshal
import pathlib
import platform
import sys
import typing
import zlib
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from .._pickling import definitions
from .._pickling.builtin_types import initialised
from .._pickling.recipes import same
from . import class_loading


def _source(filename: str, *fields: Any) -> CodeType:
    definition = definitions.Definition(*fields)
    try:
        return definitions.adopt(definition, filename)
    except (SyntaxError, ValueError, StopIteration) as error:
        raise UnpicklingError(
            f"The function that was saved from {filename}:{definition.line} cannot be compiled by"
            f" Python {platform.python_version()}: {error}. Load it with the Python that saved it."
        ) from None


def _bytecode(
    where: str, implementation: str, version: str, magic: bytes, compiled: bytes, checksum: int
) -> CodeType:
    if (implementation, magic) != (sys.implementation.name, MAGIC_NUMBER):
        raise UnpicklingError(
            f"The function {where} was saved by Python {version} with no source, since it had none"
            f" or that no longer matched the code. Python {platform.python_version()} cannot run"
            " its bytecode. Load it with the Python that saved it, or save it again from a file"
            " that has not been edited since it was run."
        )
    if zlib.crc32(compiled) != checksum:
        raise UnpicklingError(f"This file is damaged, in the code of the function {where}.")
    code: CodeType = marshal.loads(compiled)
    return code


def _function(code: CodeType, module: ModuleType, cells: dict[str, CellType]) -> FunctionType:
    closure = tuple(cells[name] if name in cells else CellType() for name in code.co_freevars)
    return FunctionType(code, vars(module), None, None, closure)


def _module(name: str, package: str | None) -> ModuleType:
    """It holds some functions' globals, and is never put in `sys.modules`."""
    module = ModuleType(name)
    vars(module).update(__package__=package, __builtins__=__builtins__)
    return module


def _import(name: str) -> None:
    with contextlib.suppress(ImportError):  # Only the names in some code have suggested it.
        importlib.import_module(name)


def _cache(function: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _cached_property(function: Any, name: str | None) -> object:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def _typing(kind: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    return getattr(typing, kind, typing.TypeVar)(*arguments, **options)


KINDS: dict[str, Callable[..., Any]] = {
    "source": _source,
    "bytecode": _bytecode,
    "function": _function,
    "cell": CellType,
    "module": _module,
    "import": _import,
    "same": same,
    "attribute": setattr,
    "method": MethodType,
    "descriptor": initialised,
    "cache": _cache,
    "cached_property": _cached_property,
    "mappingproxy": MappingProxyType,
    "typing": _typing,
    "path": pathlib.Path,
    "class": class_loading.shell(class_loading.make_class),
    "namedtuple": class_loading.shell(class_loading.make_namedtuple),
    "enum": class_loading.shell(class_loading.make_enum),
    "members": class_loading.fill_members,
    "member": class_loading.set_member,
    "done": class_loading.finish_class,
}

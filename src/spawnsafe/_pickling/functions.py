"""Functions by value: their code, their cells, and the globals that they are bound to."""

from __future__ import annotations

import contextlib
import marshal
import sys
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .._cpython import bytecode
from .._ownership import namespace_of
from .recipes import Call, Recipe, reducer, special_callable

_BLANK = "_spawnsafe_blank"
_FIELDS = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
_MODULE_FIELDS = ("__name__", "__file__", "__package__", "__doc__")
_EVALUATORS = frozenset({"globals", "eval", "exec"})


def is_dynamic(code: CodeType) -> bool:
    """Whether code can reach globals that it does not name. A call of `model.eval()` cannot."""
    named = bytecode.names(code)
    if "f_globals" in named or "__globals__" in named:
        return True
    if named.isdisjoint(_EVALUATORS):
        return False
    return "builtins" in named or not _EVALUATORS.isdisjoint(bytecode.read_globals(code))


def reduce_function(
    function: FunctionType, namespace: object, steps: Sequence[Call] = (), existing: object = None
) -> Recipe:
    """Return the recipe of a function bound to `namespace`, unless `existing` loads as one."""
    fields = {name: getattr(function, name) for name in _FIELDS}
    # From 3.14, annotations are computed on demand, and computing them may fail.
    lazy = getattr(function, "__annotate__", None)
    if lazy is not None:
        fields["__annotate__"] = lazy
    elif function.__annotations__:
        fields["__annotations__"] = function.__annotations__
    if getattr(function, "__type_params__", None):
        fields["__type_params__"] = function.__type_params__  # type: ignore[attr-defined,unused-ignore]
    shell = (function.__code__, namespace, function.__name__, _closure(function), existing)
    return Recipe(_make_function, shell, [Call(_fill_function, function, fields), *steps], False)


def _closure(function: FunctionType) -> tuple[CellType, ...] | None:
    """An annotation's closure holds its class's very dict, of which it reads only a little."""
    cells, code = function.__closure__, function.__code__
    if cells is None or "__classdict__" not in code.co_freevars:
        return cells
    place = code.co_freevars.index("__classdict__")
    names = bytecode.names(code).union(code.co_freevars)
    read = {name: value for name, value in cells[place].cell_contents.items() if name in names}
    return (*cells[:place], CellType(read), *cells[place + 1 :])


def _make_function(
    code: CodeType, namespace: dict[str, Any], name: str, closure: Any, existing: object
) -> object:
    if existing is not None:
        return existing
    if type(namespace) is not dict and not issubclass(type(namespace), dict):
        return namespace  # Its library could not be imported, and this is the tombstone.
    function = FunctionType(code, namespace, name, None, closure)
    function.__dict__[_BLANK] = True
    return function


def _fill_function(function: object, fields: dict[str, Any]) -> None:
    if type(function) is FunctionType and function.__dict__.pop(_BLANK, False):
        for name, value in fields.items():
            setattr(function, name, value)


class Namespaces:
    """Carries globals that belong to no module in `sys.modules`, once for all their functions."""

    def __init__(self) -> None:
        self._modules: dict[int, tuple[Call, object]] = {}

    def module_for(self, namespace: dict[str, Any]) -> Call:
        """Return the stand-in for a module that owns these globals."""
        if id(namespace) not in self._modules:
            fields = {name: namespace[name] for name in _MODULE_FIELDS if name in namespace}
            self._modules[id(namespace)] = (Call(_make_module, fields), namespace)
        return self._modules[id(namespace)][0]

    def reduce_function(self, function: FunctionType) -> Recipe:
        """Return the recipe of a function, with what it needs of its globals."""
        namespace = function.__globals__
        if "__spec__" not in namespace:  # A dict that was given to exec(), and may be shared.
            return reduce_function(function, namespace)
        module = self.module_for(namespace)
        wanted = bytecode.read_globals(function.__code__)
        dynamic = is_dynamic(function.__code__)
        values = contents(namespace, lambda name: dynamic or name in wanted)
        return reduce_function(function, Call(vars, module), [Call(update_module, module, values)])


def contents(namespace: dict[str, Any], wanted: Callable[[str], bool]) -> dict[str, Any]:
    """Return a module's wanted globals, less those by which it was loaded."""
    skipped = ("__builtins__", "__loader__", "__spec__")
    return {k: v for k, v in namespace.copy().items() if k not in skipped and wanted(k)}


def _make_module(fields: dict[str, Any]) -> ModuleType:
    module = ModuleType("")
    vars(module).update(fields, __builtins__=__builtins__)
    return module


def update_module(module: ModuleType, values: dict[str, Any]) -> None:
    """Add globals to a module made by `Namespaces`."""
    vars(module).update(values)


@reducer(CodeType, code=True)
def _reduce_code(code: CodeType, _cargo: object) -> Recipe:
    linecache = namespace_of(sys.modules.get("linecache"))
    if code.co_filename in linecache.get("cache", ()) or linecache.get("_interactive_cache"):
        from . import typed_source

        entry = typed_source.entry_for(code)
        if entry is not None:
            return Recipe(typed_source.load, (marshal.dumps(code), entry))
    return Recipe(marshal.loads, (marshal.dumps(code),))


@reducer(CellType, code=True)
def _reduce_cell(cell: CellType, _cargo: object) -> Recipe:
    steps = []
    with contextlib.suppress(ValueError):  # An empty cell.
        steps.append(Call(setattr, cell, "cell_contents", cell.cell_contents))
    return Recipe(_make_cell, (), steps)


def _make_cell() -> CellType:
    return CellType()


@reducer(MethodType)
def reduce_method(method: MethodType, _cargo: object) -> Recipe:
    """Bind the same function again: its name may be shadowed, mangled or missing."""
    return special_callable(method) or Recipe(_make_method, (method.__func__, method.__self__))


def _make_method(function: Any, owner: object) -> MethodType:
    return MethodType(function, owner)

"""Saves a function: its source, its cells, and the globals that it names."""

from __future__ import annotations

import contextlib
import importlib
import marshal
import os
import platform
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .._cpython import bytecode
from .._libraries.classification import is_definition
from .._ownership import MAIN_NAMES, is_user_module, namespace_of
from .._pickling import definitions, graph, names
from .._pickling.functions import is_dynamic
from .._pickling.recipes import Call
from .parts import Reduced, has_name, is_importable, part, reduced

_FEW = 100
_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


def annotations_of(obj: Any) -> dict[str, Any]:
    """From 3.14 they are computed on demand, by code that no older Python has."""
    if sys.version_info >= (3, 14):
        import annotationlib

        for form in (annotationlib.Format.VALUE, annotationlib.Format.STRING):
            with contextlib.suppress(Exception):
                return dict(annotationlib.get_annotations(obj, format=form))
        return {}
    else:
        found = vars(obj).get("__annotations__") if isinstance(obj, type) else obj.__annotations__
        return dict(found) if isinstance(found, dict) else {}


def code_part(code: CodeType, namespace: dict[str, Any] | None = None) -> Call:
    """Return the source if it still compiles to this code, and else the bytecode."""
    definition = definitions.find(code, namespace)
    if definition is not None:
        return part("source", os.path.basename(code.co_filename), *definition)
    compiled = marshal.dumps(code)
    where = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
    python = (sys.implementation.name, platform.python_version(), MAGIC_NUMBER)
    return part("bytecode", where, *python, compiled, zlib.crc32(compiled))


class _Plan(NamedTuple):
    made: Call
    early: list[Call]  # Steps that lead to nothing more of the program's.
    late: list[Call]


class Functions:
    """The functions of one pickle that share cells or globals still do, once they are loaded."""

    def __init__(self) -> None:
        self._plans: dict[int, tuple[_Plan, object]] = {}
        self._stand_ins: dict[int, tuple[Call, object]] = {}  # For code, cells and globals.

    def reduce_function(self, function: FunctionType) -> Reduced:
        plan = self._plan(function)
        return reduced(part("same", plan.made), [*plan.early, *plan.late])

    def early(self, function: FunctionType, owner: type) -> tuple[Call, list[Call]]:
        """Return a method that is not filled yet, and the steps that can be taken at once.

        What a method names may hold an instance of its class, which needs the other methods.
        """
        plan = self._plan(function)
        return plan.made, [*plan.early, *(step for step in plan.late if step.args[-1] is owner)]

    def _once(self, original: object, make: Callable[[], Call]) -> Call:
        if id(original) not in self._stand_ins:
            self._stand_ins[id(original)] = (make(), original)
        return self._stand_ins[id(original)][0]

    def _plan(self, function: FunctionType) -> _Plan:
        if id(function) in self._plans:
            return self._plans[id(function)][0]
        code, namespace = function.__code__, function.__globals__
        home = names.registered_name(namespace)
        if home is not None and is_importable(home) and not is_user_module(home):
            module, steps = Call(importlib.import_module, home), []
        else:
            module = self._stand_in(namespace)
            named = bytecode.mentions(code) if is_dynamic(code) else bytecode.read_globals(code)
            steps = list(self._bindings(namespace, named, code))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        empty = {name: self._once(cell, lambda: part("cell")) for name, cell in cells.items()}
        made = part("function", self._once(code, lambda: code_part(code, namespace)), module, empty)
        fields = {name: getattr(function, name) for name in _FIELDS}
        fields.update(__dict__=vars(function), __annotations__=annotations_of(function))
        steps += (part("attribute", made, name, value) for name, value in fields.items())
        held = {name: cell.cell_contents for name, cell in cells.items() if _has_contents(cell)}
        steps += _submodules(held.values(), code)
        steps += (part("attribute", empty[name], "cell_contents", held[name]) for name in held)
        early = [step for step in steps if _is_simple(step.args[-1])]
        plan = _Plan(made, early, [step for step in steps if not _is_simple(step.args[-1])])
        self._plans[id(function)] = (plan, function)
        return plan

    def reduce_module(self, module: ModuleType) -> Reduced:
        namespace = namespace_of(module)
        name = names.registered_name(namespace)
        if name is not None and is_importable(name):
            return reduced(Call(importlib.import_module, name))
        parent, _, child = str(namespace.get("__name__")).rpartition(".")
        if is_importable(parent) and names.look_up(parent, child) is module:
            return reduced(Call(getattr, Call(importlib.import_module, parent), child))
        if name in MAIN_NAMES:
            raise TypeError("the script itself is no part of a file")
        own = [key for key in namespace if not key.startswith("__")]
        return reduced(
            part("same", self._stand_in(namespace)), list(self._bindings(namespace, own, None))
        )

    def _stand_in(self, namespace: dict[str, Any]) -> Call:
        fields = (str(namespace.get("__name__")), namespace.get("__package__"))
        return self._once(namespace, lambda: part("module", *fields))

    def _bindings(
        self, namespace: dict[str, Any], named: Iterable[str], code: CodeType | None
    ) -> Iterator[Call]:
        values = {name: namespace[name] for name in sorted(named) if name in namespace}
        values.pop("__builtins__", None)
        home = names.registered_name(namespace)
        yield from _submodules(values.values(), code) if code else ()
        for name, value in values.items():
            inner = namespace_of(value)
            if code and inner and _is_private_module(inner) and inner is not namespace:
                yield from self._bindings(inner, bytecode.names(code), None)
                value = self._stand_in(inner)
            elif home and _is_its_modules_own(value) and is_importable(home):
                value = Call(getattr, Call(importlib.import_module, home), name)
            yield part("attribute", self._stand_in(namespace), name, value)


def _has_contents(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_simple(value: object) -> bool:
    if is_definition(value):
        return has_name(value)
    name = names.registered_name(namespace_of(value)) if namespace_of(value) else None
    return graph.is_plain(value, _FEW) or (name is not None and is_importable(name))


def _is_private_module(namespace: dict[str, Any]) -> bool:
    name = names.registered_name(namespace)
    return not is_importable(name) if name else "." not in str(namespace.get("__name__"))


def _is_its_modules_own(value: object) -> bool:
    """A copy of a sentinel or a lock would be of no use with the module's other functions."""
    return type(value) is object or names.name_of(type(value))[0] == "_thread"


def _submodules(values: Iterable[object], code: CodeType) -> list[Call]:
    """Importing `xml` is not enough for code that says `xml.dom`."""
    packages = [namespace_of(value) for value in values]
    starts = tuple(
        f"{one['__name__']}." for one in packages if "__path__" in one and "__name__" in one
    )
    named = bytecode.names(code)
    below = (name for name in sorted(sys.modules) if name.startswith(starts)) if starts else ()
    wanted = (
        n
        for n in below
        for s in starts
        if n.startswith(s) and named.issuperset(n[len(s) :].split("."))
    )
    return [part("import", name) for name in dict.fromkeys(wanted)]

"""Sends *definitions*, meaning functions and classes, by value, in snapshots and in messages.

The receiver makes each one empty and then fills it, so that its contents may refer to it. Until it
is filled, it has the attribute `_UNFILLED`. A definition without that attribute is one that the
receiver already had, and the filling steps leave it alone.

A *token* is a class's identity across processes: random bytes that travel with it. So when a
worker returns an instance of the class, the parent gets its original class, untouched.
"""

from __future__ import annotations

import abc
import contextlib
import marshal
import os
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.layout import empty_class, module_name_of, namespace_of
from .._inspect import bytecode
from . import set_tables
from .placeholder import Placeholder
from .recipes import Call, Recipe, attempt, reducer, special_callable_recipe

# For a compiled metaclass: the entries of a class's body that it reads, and the class's keywords.
Statement = tuple[dict[str, Any], dict[str, Any]]

_UNFILLED = "_spawnsafe_blank"
_FIELDS = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
_MODULE_FIELDS = ("__name__", "__file__", "__package__", "__doc__")
# ctypes lays a class out as it is made, so these cannot be filled in afterwards.
_CTYPES_BODY = ("__doc__", "_type_", "_length_", "_pack_", "_align_", "_layout_", "_anonymous_")
# Entries of a class's dict that abc, copyreg and ctypes make for themselves.
_REMADE = ("_abc_impl", "__slotnames__", "__pointer_type__", "__ctype_le__", "__ctype_be__")

_tokens: dict[int, bytes] = _state.container({}, _state.AT_SNAPSHOT_END)  # By class id.
_classes: dict[bytes, weakref.ref[type]] = _state.container({}, _state.AT_SNAPSHOT_END)  # By token.


def reduce_function(
    function: FunctionType, namespace: object, steps: Sequence[Call] = (), existing: object = None
) -> Recipe:
    """Return the recipe of a function whose globals are what `namespace` loads as.

    If `existing` loads as anything but None, the receiver uses that instead of making a function.
    """
    parts = (function.__code__, namespace, function.__name__, closure_of(function), existing)
    fill = Call(_fill_function, function, fields_of(function))
    return Recipe(_make_function, parts, [fill, *steps], False)


def fields_of(function: FunctionType) -> dict[str, Any]:
    """Return what is assigned to a function once it has been made."""
    fields = {name: getattr(function, name) for name in _FIELDS}
    # From 3.14, annotations are computed on demand, and computing them may fail.
    lazy = getattr(function, "__annotate__", None)
    if lazy is not None:
        fields["__annotate__"] = lazy
    elif function.__annotations__:
        fields["__annotations__"] = function.__annotations__
    if getattr(function, "__type_params__", None):
        fields["__type_params__"] = function.__type_params__  # type: ignore[attr-defined,unused-ignore]
    return fields


def closure_of(function: FunctionType) -> tuple[CellType, ...] | None:
    """Return a function's cells. An annotation's `__classdict__` keeps only the names it reads."""
    cells, code = function.__closure__, function.__code__
    if cells is None or "__classdict__" not in code.co_freevars:
        return cells
    index = code.co_freevars.index("__classdict__")
    names = bytecode.names(code).union(code.co_freevars)
    read = {name: value for name, value in cells[index].cell_contents.items() if name in names}
    return (*cells[:index], CellType(read), *cells[index + 1 :])


def _make_function(
    code: CodeType, namespace: dict[str, Any], name: str, closure: Any, existing: object
) -> object:
    if existing is not None:
        return existing
    if not issubclass(type(namespace), dict):
        return namespace  # The function's library failed to import, and this is a placeholder.
    function = FunctionType(code, namespace, name, None, closure)
    function.__dict__[_UNFILLED] = True
    return function


def _fill_function(function: object, fields: dict[str, Any]) -> None:
    if type(function) is FunctionType and function.__dict__.pop(_UNFILLED, False):
        for name, value in fields.items():
            setattr(function, name, value)


class UnregisteredModules:
    """Carries globals that belong to no module in `sys.modules`, once for all their functions."""

    def __init__(self) -> None:
        self._modules: dict[int, tuple[Call, object]] = {}  # By the id of the dict, kept alive.

    def module_for(self, namespace: dict[str, Any]) -> Call:
        """Return what loads as a new module, which is to own the copy of these globals."""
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
        dynamic = bytecode.may_read_any_global(function.__code__)
        values = module_globals(namespace, lambda name: dynamic or name in wanted)
        return reduce_function(function, Call(vars, module), [Call(update_module, module, values)])


def module_globals(namespace: dict[str, Any], wanted: Callable[[str], bool]) -> dict[str, Any]:
    """Return a module's wanted globals, less those of the import system."""
    skipped = ("__builtins__", "__loader__", "__spec__")
    return {k: v for k, v in namespace.copy().items() if k not in skipped and wanted(k)}


def _make_module(fields: dict[str, Any]) -> ModuleType:
    module = ModuleType("")
    vars(module).update(fields, __builtins__=__builtins__)
    return module


def update_module(module: ModuleType, values: dict[str, Any]) -> None:
    """Add globals to a module made by `UnregisteredModules.module_for`."""
    vars(module).update(values)


@reducer(CodeType, code=True)
def _reduce_code(code: CodeType, attachments: object) -> Recipe:
    """Marshal code. If it has no file, as in a notebook, its source goes along for tracebacks."""
    steps = [] if attachments is None else set_tables.steps_for_code(code)
    linecache = namespace_of(sys.modules.get("linecache"))
    if code.co_filename in linecache.get("cache", ()) or linecache.get("_interactive_cache"):
        from .._notebook import cell_source

        entry = cell_source.linecache_entry(code)
        if entry is not None:
            return Recipe(cell_source.load_code_with_source, (marshal.dumps(code), entry), steps)
    return Recipe(marshal.loads, (marshal.dumps(code),), steps)


@reducer(CellType, code=True)
def _reduce_cell(cell: CellType, _attachments: object) -> Recipe:
    steps = []
    with contextlib.suppress(ValueError):  # An empty cell.
        steps.append(Call(setattr, cell, "cell_contents", cell.cell_contents))
    return Recipe(_make_cell, (), steps)


def _make_cell() -> CellType:
    return CellType()  # Pickle cannot name this type, nor `MethodType`.


@reducer(MethodType)
def reduce_method(method: MethodType, _attachments: object) -> Recipe:
    """Bind the same function again. Pickle looks its name up, which may be shadowed or mangled."""
    return special_callable_recipe(method) or Recipe(
        _make_method, (method.__func__, method.__self__)
    )


def _make_method(function: Any, owner: object) -> MethodType:
    return MethodType(function, owner)


def token_of(cls: type) -> bytes:
    """Return a class's token, giving it one if need be."""
    token = _tokens.get(id(cls))
    return assign_token(cls, os.urandom(12)) if token is None else token


def class_with(token: bytes) -> type | None:
    """Return this process's class with a token, if it has one."""
    reference = _classes.get(token)
    return None if reference is None else reference()


def assign_token(cls: type, token: bytes) -> bytes:
    key, tokens, classes = id(cls), _tokens, _classes  # At exit, `forget` may outlive the globals.

    def forget(_reference: object) -> None:
        tokens.pop(key, None)
        classes.pop(token, None)

    token = _tokens.setdefault(key, token)
    _classes[token] = weakref.ref(cls, forget)
    return token


def reduce_class(cls: type, existing: object = None, statement: Statement | None = None) -> Recipe:
    """Return a class's recipe. If `existing` loads as a class of the same name, that is used."""
    namespace = dict(layout.class_dict(cls))
    qualified = layout.class_field(cls, "__qualname__")
    body = {"__module__": module_name_of(cls), "__qualname__": qualified}
    is_ctypes = module_name_of(layout.native_base(type(cls))) == "_ctypes"
    is_ctypes |= module_name_of(layout.native_base(cls)) == "_ctypes"
    if is_ctypes:
        body.update({name: namespace[name] for name in _CTYPES_BODY if name in namespace})
    if statement is not None:
        body.update(statement[0])
    elif "__slots__" in namespace:
        body["__slots__"] = slots_of(cls)
    carried = [name for name, value in namespace.items() if not is_remade(cls, name, value)]
    carried.sort(key=lambda name: fill_order(name, namespace[name]))
    steps = [Call(_set_class_attribute, cls, name, namespace[name]) for name in carried]
    steps.append(Call(_finish_class, cls, tuple(namespace), layout.virtual_subclasses(cls)))
    bases = layout.class_field(cls, "__bases__")
    parts = (token_of(cls), type(cls), layout.class_field(cls, "__name__"), bases, body, existing)
    keywords = () if statement is None else statement[1:]
    return Recipe(attempt, (f"the class {qualified}", _make_class, parts + keywords), steps, False)


def slots_of(cls: type) -> tuple[str, ...]:
    """Return the slots that a class really has: its `__slots__` may have changed since."""
    names = [slot.__name__ for slot in layout.own_slots(cls)]
    for name, offset in (("__dict__", "__dictoffset__"), ("__weakref__", "__weakrefoffset__")):
        inherited = layout.class_field(layout.class_field(cls, "__base__"), offset)
        if layout.class_field(cls, offset) and not inherited:
            names.append(name)
    return tuple(dict.fromkeys(names))


def is_remade(cls: type, name: str, value: Any) -> bool:
    """Whether creating the class creates this entry of its dict, which then need not be sent."""
    kind = type(value)
    if kind is types.MemberDescriptorType or kind is types.GetSetDescriptorType:
        return value.__name__ == name and (value.__objclass__ is cls or name.startswith("__"))
    if kind.__name__ == "CField" and layout.is_native(kind):  # ctypes makes these from `_fields_`.
        return True
    if name == "staticMetaObject" and kind.__name__ == "QMetaObject":  # PySide's metaclass does.
        return True
    return name in _REMADE or name == _UNFILLED


def fill_order(name: str, value: object) -> int:
    """Return a class attribute's sort key. Methods go first, as later values may be instances."""
    if name in ("__hash__", "__eq__", "_fields_"):
        return 0
    return 1 if type(value) in (FunctionType, staticmethod, classmethod, property) else 2


def _make_class(
    token: bytes,
    metaclass: type,
    name: str,
    bases: Any,
    body: dict[str, Any],
    existing: object,
    keywords: dict[str, Any] | None = None,
) -> object:
    if (known := class_with(token)) is not None:
        return known
    if isinstance(existing, type) and existing.__name__ == name and id(existing) not in _tokens:
        assign_token(existing, token)
        return existing
    for part in (metaclass, *bases):
        if type(part) is Placeholder:
            return part
    cls = empty_class(metaclass, name, bases, {**body, _UNFILLED: True}, **keywords or {})
    if issubclass(metaclass, abc.ABCMeta):
        layout.start_abstract_class(cls)
    assign_token(cls, token)
    return cls


def is_unfilled(cls: Any) -> bool:
    """Whether a class has been made by value, and is still being filled."""
    return type(cls) is not Placeholder and _UNFILLED in layout.class_dict(cls)


def _set_class_attribute(cls: type, name: str, value: Any) -> None:
    if not is_unfilled(cls):
        return
    if name == "__abstractmethods__":  # Its descriptor also sets the flag that forbids instances.
        layout.class_dict(type)[name].__set__(cls, value)
    elif name != "_fields_" or name not in layout.class_dict(cls):  # ctypes allows it once.
        layout.set_class_attribute(cls, name, value)


def _finish_class(cls: Any, order: tuple[str, ...], virtual_subclasses: list[Any]) -> None:
    if not is_unfilled(cls):
        return
    layout.delete_class_attribute(cls, _UNFILLED)
    put_in_order(layout.proxied_mapping(layout.class_dict(cls)), order)
    for subclass in virtual_subclasses:
        if type(subclass) is not Placeholder:
            layout.register_virtual_subclass(cls, subclass)


def put_in_order(namespace: dict[str, Any], order: tuple[str, ...]) -> None:
    """Give a dict's keys the order that they had in the parent."""
    for name in order:
        if name in namespace:
            namespace[name] = namespace.pop(name)

"""Classes by value: an empty shell, filled with what the original holds now."""

from __future__ import annotations

import abc
import contextlib
import marshal
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.layout import empty_class, module_name_of, namespace_of
from .._inspect import bytecode
from .._inspect.bytecode import is_dynamic
from .placeholder import Placeholder, is_placeholder
from .recipes import Call, Recipe, attempt, reducer, special_callable

# SECTION: Functions by value: their code, their cells, and the globals that they are bound to.


_UNFILLED = "_spawnsafe_blank"
_FIELDS = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
_MODULE_FIELDS = ("__name__", "__file__", "__package__", "__doc__")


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
    function.__dict__[_UNFILLED] = True
    return function


def _fill_function(function: object, fields: dict[str, Any]) -> None:
    if type(function) is FunctionType and function.__dict__.pop(_UNFILLED, False):
        for name, value in fields.items():
            setattr(function, name, value)


class UnregisteredModules:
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
        values = module_globals(namespace, lambda name: dynamic or name in wanted)
        return reduce_function(function, Call(vars, module), [Call(update_module, module, values)])


def module_globals(namespace: dict[str, Any], wanted: Callable[[str], bool]) -> dict[str, Any]:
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
def _reduce_code(code: CodeType, _attachments: object) -> Recipe:
    linecache = namespace_of(sys.modules.get("linecache"))
    if code.co_filename in linecache.get("cache", ()) or linecache.get("_interactive_cache"):
        from .._notebook import cell_source

        entry = cell_source.linecache_entry(code)
        if entry is not None:
            return Recipe(cell_source.load_code_with_source, (marshal.dumps(code), entry))
    return Recipe(marshal.loads, (marshal.dumps(code),))


@reducer(CellType, code=True)
def _reduce_cell(cell: CellType, _attachments: object) -> Recipe:
    steps = []
    with contextlib.suppress(ValueError):  # An empty cell.
        steps.append(Call(setattr, cell, "cell_contents", cell.cell_contents))
    return Recipe(_make_cell, (), steps)


def _make_cell() -> CellType:
    return CellType()


@reducer(MethodType)
def reduce_method(method: MethodType, _attachments: object) -> Recipe:
    """Bind the same function again: its name may be shadowed, mangled or missing."""
    return special_callable(method) or Recipe(_make_method, (method.__func__, method.__self__))


def _make_method(function: Any, owner: object) -> MethodType:
    return MethodType(function, owner)


_BLANK = "_spawnsafe_blank"
# What the shell needs from the start: ctypes lays a class out as it is made.
_IN_SHELL = ("__doc__", "_type_", "_length_", "_pack_", "_align_", "_layout_", "_anonymous_")
_REMADE = ("_abc_impl", "__slotnames__", "__pointer_type__", _BLANK)

# A token is a class's identity across processes, so that one that comes back is the original.
_tokens: dict[int, bytes] = _state.own({}, _state.AT_SNAPSHOT_END)
_classes: dict[bytes, weakref.ref[type]] = _state.own({}, _state.AT_SNAPSHOT_END)


def token_of(cls: type) -> bytes:
    """Return a class's token, giving it one if need be."""
    token = _tokens.get(id(cls))
    return _remember(cls, os.urandom(12)) if token is None else token


def class_with(token: bytes) -> type | None:
    """Return this process's class with a token, if it has one."""
    reference = _classes.get(token)
    return None if reference is None else reference()


def _remember(cls: type, token: bytes) -> bytes:
    key, tokens, classes = id(cls), _tokens, _classes

    def forget(_reference: object) -> None:
        tokens.pop(key, None)
        classes.pop(token, None)

    token = _tokens.setdefault(key, token)
    _classes[token] = weakref.ref(cls, forget)
    return token


def reduce_class(cls: type, twin: object = None) -> Recipe:
    """Return the recipe of a class.

    `twin` may load as the receiver's own class from the same line of source, which is then used.
    """
    namespace = dict(layout.class_dict(cls))
    body = {
        "__module__": module_name_of(cls),
        "__qualname__": layout.class_field(cls, "__qualname__"),
    }
    is_ctypes = module_name_of(layout.native_base(type(cls))) == "_ctypes"
    is_ctypes |= module_name_of(layout.native_base(cls)) == "_ctypes"
    if is_ctypes:
        body.update({name: namespace[name] for name in _IN_SHELL if name in namespace})
    if "__slots__" in namespace:
        body["__slots__"] = slots_of(cls)
    carried = [name for name, value in namespace.items() if not is_remade(cls, name, value)]
    carried.sort(key=lambda name: fill_order(name, namespace[name]))
    steps = [Call(_set_attribute, cls, name, namespace[name]) for name in carried]
    steps.append(Call(_finish_class, cls, tuple(namespace), layout.virtual_subclasses(cls)))
    bases = layout.class_field(cls, "__bases__")
    shell = (token_of(cls), type(cls), layout.class_field(cls, "__name__"), bases, body, twin)
    return Recipe(attempt, (f"the class {body['__qualname__']}", _make_class, shell), steps, False)


def slots_of(cls: type) -> tuple[str, ...]:
    """Return the slots that a class really has: its `__slots__` may have changed since."""
    names = [slot.__name__ for slot in layout.own_slots(cls)]
    for name, offset in (("__dict__", "__dictoffset__"), ("__weakref__", "__weakrefoffset__")):
        inherited = layout.class_field(layout.class_field(cls, "__base__"), offset)
        if layout.class_field(cls, offset) and not inherited:
            names.append(name)
    return tuple(dict.fromkeys(names))


def is_remade(cls: type, name: str, value: Any) -> bool:
    """Whether making the class makes this entry of its dict."""
    kind = type(value)
    if kind is MemberDescriptorType or kind is GetSetDescriptorType:
        return value.__name__ == name and (value.__objclass__ is cls or name.startswith("__"))
    if kind.__name__ == "CField" and layout.is_native(kind):
        return True
    return name in _REMADE or name in ("__ctype_le__", "__ctype_be__")


def fill_order(name: str, value: object) -> int:
    """Order the attributes so that an instance met on the way can be hashed and built."""
    if name in ("__hash__", "__eq__", "_fields_"):
        return 0
    return 1 if type(value) in (FunctionType, staticmethod, classmethod, property) else 2


def _make_class(
    token: bytes,
    metaclass: type,
    name: str,
    bases: tuple[type, ...],
    body: dict[str, Any],
    twin: Any,
) -> object:
    known = class_with(token)
    if known is not None:
        return known
    if isinstance(twin, type) and twin.__name__ == name and id(twin) not in _tokens:
        _remember(twin, token)
        return twin
    for part in (metaclass, *bases):
        if is_placeholder(part):
            return part
    cls = empty_class(metaclass, name, bases, {**body, _BLANK: True})
    if issubclass(metaclass, abc.ABCMeta):
        layout.start_abstract_class(cls)
    _remember(cls, token)
    return cls


def is_unfilled(cls: Any) -> bool:
    """Whether a class is a shell that is still being filled."""
    return type(cls) is not Placeholder and _BLANK in layout.class_dict(cls)


def _set_attribute(cls: type, name: str, value: Any) -> None:
    if not is_unfilled(cls):
        return
    if name == "__abstractmethods__":  # Its descriptor also sets the flag that forbids instances.
        layout.class_dict(type)[name].__set__(cls, value)
    elif name != "_fields_" or name not in layout.class_dict(cls):
        layout.set_class_attribute(cls, name, value)


def _finish_class(cls: Any, order: tuple[str, ...], virtual: list[Any]) -> None:
    if not is_unfilled(cls):
        return
    layout.delete_class_attribute(cls, _BLANK)
    put_in_order(layout.proxied_mapping(layout.class_dict(cls)), order)
    for subclass in virtual:
        register_virtual(cls, subclass)


def register_virtual(base: Any, subclass: Any) -> None:
    """Repeat `base.register(subclass)`."""
    if type(base) is not Placeholder and type(subclass) is not Placeholder:
        layout.register_virtual_subclass(base, subclass)


def put_in_order(namespace: dict[str, Any], order: tuple[str, ...]) -> None:
    """Give a dict's keys the order that they had in the parent."""
    for name in order:
        if name in namespace:
            namespace[name] = namespace.pop(name)

"""Chooses what a file holds by value. All else is left to pickle."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import importlib
import inspect
import marshal
import operator
import os
import pathlib
import platform
import sys
import typing
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from .. import _stored
from .._compat import layout, struct_access
from .._compat.layout import module_name_of, namespace_of
from .._inspect import bytecode, function_source, graph, names
from .._inspect.bytecode import is_dynamic
from .._inspect.ownership import MAIN_NAMES, is_definition, is_user_module
from .._messages import peers
from .._pickling import definitions, instances
from .._pickling.recipes import Call

# SECTION: How a reducer names a part of the stored format.


Reduced = tuple[Any, ...]


def part(kind: str, *arguments: object) -> Call:
    """Return the stand-in for what `loading.KINDS[kind]` answers."""
    return Call(_stored.build, _stored.VERSION, kind, *arguments)


def reduced(made: Call, steps: Sequence[Call] = ()) -> Reduced:
    """Steps run once the object exists, so they may refer to it. In a cycle they may run twice."""
    if not steps:
        return made.function, made.args
    return made.function, made.args, tuple(steps), None, None, _stored.finish


def is_importable(module: str) -> bool:
    """Whether another program could import a module, given the same path."""
    if module in MAIN_NAMES or not module:
        return False
    return not is_user_module(module) or peers.is_importable(module)


def has_name(obj: Any) -> bool:
    """Whether stock pickle's reference to a function or class would lead another program to it."""
    module, qualified = names.name_of(obj)
    return names.look_up(module, qualified) is obj and is_importable(module)


# SECTION: Saves a function: its source, its cells, and the globals that it names.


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
    definition = function_source.find_definition(code, namespace)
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


# SECTION: Saves a class. What the standard library has generated is left for the loader's to make again.


# These differ from one Python to the next.
_INTERNAL = {"__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"}
_INTERNAL |= {"__classdictcell__", "__type_params__", "__static_attributes__", "__firstlineno__"}
_OF_DATACLASSES = {"__dataclass_fields__", "__dataclass_params__"}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_OF_MEMBERS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
_OF_NAMEDTUPLES = {"_fields", "_field_defaults", "__new__", "__slots__", "__match_args__"}
_OF_NAMEDTUPLES |= {"__orig_bases__"}
_DATACLASS_METHODS = {
    f"__{name}__" for name in ("init", "repr", "eq", "hash", "setattr", "delattr")
}
_DATACLASS_METHODS |= {"__lt__", "__le__", "__gt__", "__ge__"}
_GENERATING = {"dataclasses", "reprlib", "collections", "enum", "typing"}


def reduce_class(cls: type, functions: Functions) -> Reduced:
    own = layout.class_dict(cls)
    members = {
        k: v for k, v in own.items() if k not in _INTERNAL and not definitions.is_remade(cls, k, v)
    }
    identity = (
        definitions.token_of(cls),
        layout.class_field(cls, "__name__"),
        module_name_of(cls),
        cls.__qualname__,
    )
    bases = layout.class_field(cls, "__bases__")
    dataclass, before_members = None, []
    if issubclass(cls, enum.Enum):
        made = part(
            "enum", *identity, type(cls), bases, [_member(*p) for p in cls.__members__.items()]
        )
        members = {k: v for k, v in members.items() if _is_written_in_enum(cls, k, v)}
        before_members = [
            part("members", cls, {k: _own_state(v) for k, v in cls.__members__.items()})
        ]
    elif bases[:1] == (tuple,) and "_fields" in own and "_field_defaults" in own:
        made = part("namedtuple", *identity, own["_fields"], cls.__new__.__defaults__)
        members = {k: v for k, v in members.items() if _is_added_to_namedtuple(cls, k, v)}
    else:
        made = part(
            "class",
            *identity,
            type(cls),
            bases,
            definitions.slots_of(cls) if "__slots__" in own else None,
        )
        if "__dataclass_params__" in own:
            members, dataclass = _split_dataclass(cls, members)
        if _is_generated(members.get("__subclasshook__")):  # A Protocol's.
            del members["__subclasshook__"]
    if annotations := annotations_of(cls):
        members["__annotations__"] = annotations
    done = part("done", cls, tuple(own), layout.virtual_subclasses(cls), dataclass)
    return reduced(made, [*before_members, *_filling(cls, members, functions), done])


def _filling(cls: type, members: dict[str, Any], functions: Functions) -> list[Call]:
    """Order the steps so that the class can be used by what is loaded on the way."""
    early = []
    for name, value in members.items():
        if type(value) is FunctionType and not has_name(value):
            made, steps = functions.early(value, cls)
            early += [part("member", cls, name, made), *steps]
        elif name in ("__parameters__", "__abstractmethods__") or graph.is_plain(value, 10):
            early.append(part("member", cls, name, value))
    ordered = sorted(members.items(), key=lambda pair: definitions.fill_order(*pair))
    return [*early, *(part("member", cls, name, value) for name, value in ordered)]


def _is_generated(value: Any) -> bool:
    """Whether it is a function that the standard library has put in the class."""
    function = getattr(value, "__func__", value)
    if type(function) is not FunctionType:
        return False
    function = inspect.unwrap(function) if function.__name__ == "__repr__" else function
    code = function.__code__
    if code.co_filename != "<string>":
        return function.__globals__.get("__name__") in _GENERATING
    if sys.version_info >= (3, 11):
        return "__create_fn__" in code.co_qualname
    else:
        return code.co_name in _DATACLASS_METHODS and bool(code.co_flags & inspect.CO_NESTED)


def _member(name: str, member: enum.Enum) -> tuple[str, tuple[Any, ...], object]:
    native: Any = layout.native_base(type(member))
    return name, () if native is object else native.__getnewargs__(member), member._value_


def _own_state(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in graph.attributes(member) if name not in _OF_MEMBERS}


def _is_written_in_enum(cls: Any, name: str, value: Any) -> bool:
    if name in cls.__members__ or name in ("__new__", "__new_member__", "_new_member_"):
        return False
    is_code = type(getattr(value, "__func__", value)) is FunctionType
    is_reserved = name.startswith("_") and name.endswith("_") and name != "__doc__"
    return not is_reserved or (is_code and not _is_generated(value))


def _is_added_to_namedtuple(cls: Any, name: str, value: object) -> bool:
    return name not in (*_OF_NAMEDTUPLES, *cls._fields) and not _is_generated(value)


def _split_dataclass(cls: Any, members: dict[str, Any]) -> tuple[dict[str, Any], object]:
    """Return what the class's author wrote, and how to make it a dataclass again."""
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    own = annotations_of(cls)
    fields = {name: _field(one) for name, one in cls.__dataclass_fields__.items() if name in own}
    written = {
        k: v
        for k, v in members.items()
        if k not in _OF_DATACLASSES and not (k[:2] == "__" and _is_generated(v))
    }
    if "__slots__" in members and options["frozen"]:
        written.update({k: members[k] for k in ("__getstate__", "__setstate__") if k in members})
    if written.get("__hash__", cls) is None:
        del written["__hash__"]
        written.update({} if options["eq"] else {"__hash__": None})
    return written, (options, fields)


def _field(field: dataclasses.Field[Any]) -> tuple[str, dict[str, Any]]:
    given = {name: getattr(field, name) for name in _FIELD_OPTIONS}
    options = {name: value for name, value in given.items() if value is not dataclasses.MISSING}
    kind: str = field._field_type.name  # type: ignore[attr-defined]
    return kind.removeprefix("_").lower(), {**options, "metadata": dict(field.metadata)}


_VARIABLES = ("TypeVar", "ParamSpec", "TypeVarTuple")


class Reducer:
    """Gives `reducer_override` its answers for one pickler."""

    def __init__(self) -> None:
        self._functions = Functions()
        self._is_plain = True  # So far, the pickle is the one that stock pickle would write.

    def __call__(self, obj: Any) -> Any:
        answer = (None if self._is_plain else _by_lasting_name(obj)) or self._reduce(obj)
        self._is_plain &= answer is NotImplemented
        return answer

    def _reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            if has_name(obj):
                return NotImplemented
            return _reduce_dispatcher(obj) or self._functions.reduce_function(obj)
        if issubclass(kind, type):
            is_plain = has_name(obj) or layout.is_native(obj)
            return NotImplemented if is_plain else reduce_class(obj, self._functions)
        if kind is MethodType:
            return (
                NotImplemented
                if _is_found_again(obj)
                else reduced(part("method", obj.__func__, obj.__self__))
            )
        if issubclass(kind, ModuleType):
            return self._functions.reduce_module(obj)
        if kind is CodeType:
            return reduced(code_part(obj))
        return _reduce_trapping(obj, kind) or NotImplemented


def _by_lasting_name(obj: Any) -> Reduced | None:
    """Pickle's own names for these exist only in some Pythons, or on some systems."""
    if obj is enum.EnumMeta:
        return reduced(Call(getattr, enum, "EnumMeta"))
    if type(obj) is pathlib.PosixPath or type(obj) is pathlib.WindowsPath:
        return reduced(part("path", obj.as_posix()))
    return None


def _reduce_dispatcher(function: Any) -> Reduced | None:
    """What `singledispatch` makes holds a cache of weak references."""
    is_one = function.__globals__ is vars(functools) and "dispatch" in function.__code__.co_freevars
    if not is_one or "registry" not in vars(function):
        return None
    cases = function.registry.items()
    steps = [Call(operator.methodcaller("register", *case), function) for case in cases]
    names_ = ("__name__", "__qualname__", "__module__", "__doc__")
    steps += (part("attribute", function, name, getattr(function, name)) for name in names_)
    return reduced(Call(functools.singledispatch, function.registry[object]), steps)


def _is_found_again(method: MethodType) -> bool:
    """Pickle asks the owner for the method's name, which may be shadowed, mangled or missing."""
    owner = method.__self__
    found = inspect.getattr_static(owner, getattr(method.__func__, "__name__", ""), None)
    is_same = (found.__func__ if isinstance(found, classmethod) else found) is method.__func__
    return is_same and has_name(owner if isinstance(owner, type) else type(owner))


def _reduce_trapping(obj: Any, kind: type) -> Reduced | None:
    """Reduce what classes and decorated functions are made of."""
    if issubclass(kind, staticmethod | classmethod):
        return reduced(part("descriptor", kind, obj.__func__))
    if issubclass(kind, property):
        made = part("descriptor", kind, obj.fget, obj.fset, obj.fdel, obj.__doc__)
        return reduced(made, _attributes(obj))
    if kind is struct_access.LRU_CACHE:
        if hasattr(obj, "__qualname__") and has_name(obj):
            return None
        made = part("cache", obj.__wrapped__, obj.cache_parameters())
        return reduced(
            made, _attributes(obj, "cache_parameters", "__annotate__", "__type_params__")
        )
    if kind is functools.cached_property:
        return reduced(part("cached_property", obj.func, obj.attrname))
    if kind is functools.singledispatchmethod:
        return reduced(Call(kind, obj.func), [part("attribute", obj, "dispatcher", obj.dispatcher)])
    if kind is functools.partialmethod:
        return reduced(Call(functools.partial(kind, **obj.keywords), obj.func, *obj.args))
    if (
        issubclass(kind, BaseException)
        and not has_name(kind)
        and instances.pickle_gets_exception_wrong(kind)
    ):
        answer = instances.reduce_exception_for_message(
            obj
        )  # Pickle would call __init__ with its `args`.
        return None if answer[0] is instances.make_exception else answer
    if kind is MappingProxyType:
        return reduced(part("mappingproxy", dict(obj)))
    return (
        _reduce_annotation(obj, kind.__name__)
        if kind.__module__ in ("typing", "annotationlib")
        else None
    )


def _attributes(obj: object, *skipped: str) -> list[Any]:
    own = getattr(obj, "__dict__", {}).items()
    return [part("attribute", obj, name, value) for name, value in own if name not in skipped]


def _reduce_annotation(obj: Any, kind: str) -> Reduced | None:
    if kind == "ForwardRef":
        return reduced(part("typing", kind, (obj.__forward_arg__,), {}))
    if kind not in (*_VARIABLES, "NewType", "TypeAliasType"):
        return None
    module = str(getattr(obj, "__module__", ""))
    if names.look_up(module, obj.__name__) is obj and is_importable(module):
        return None
    if kind == "TypeAliasType":  # It may name itself, and an older Python has none.
        return reduced(part("same", typing.Any))
    if kind == "NewType":
        return reduced(part("typing", kind, (obj.__name__, obj.__supertype__), {}))
    given = {
        name: getattr(obj, f"__{name}__", None) for name in ("bound", "covariant", "contravariant")
    }
    arguments = (obj.__name__, *getattr(obj, "__constraints__", ()))
    return reduced(part("typing", kind, arguments, {k: v for k, v in given.items() if v}))

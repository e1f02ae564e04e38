"""Reduces, for `spawnsafe.pickle`, what a file holds by value. All else is left to stock pickle.

An object is saved as a *part*, a call of `_stored.build` that `loading` answers, and then *steps*,
which are calls that fill the object. A step may refer to the object, which is how cycles load:

    lambda x: x * scale     part:  part("function", code, module, cells)
                            steps: part("attribute", module, "scale", 3), ...

The loader may be another Python. So code is saved as source where that can be found, and what the
standard library has generated in a dataclass, namedtuple or enum is left for the loader to make.
"""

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
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import MAGIC_NUMBER
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from .. import _stored
from .._compat import layout, struct_access
from .._compat.layout import module_name_of, namespace_of
from .._inspect import bytecode, function_source, graph, names, ownership
from .._messages import peers
from .._pickling import definitions, instances
from .._pickling.recipes import Call

_Reduced = tuple[Any, ...]  # What `__reduce__` returns.

_NAMING_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__")
_FUNCTION_FIELDS = (*_NAMING_FIELDS, "__defaults__", "__kwdefaults__")
# Entries of a class's dict that differ from one Python to the next.
_VERSION_SPECIFIC = {"__annotations__", "__annotate__", "__annotate_func__", "__type_params__"}
_VERSION_SPECIFIC |= {"__annotations_cache__", "__classdictcell__", "__static_attributes__"}
_VERSION_SPECIFIC |= {"__firstlineno__"}
# What the standard library generates, and the modules that define the methods which it adds.
_ENUM_MEMBER_ENTRIES = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
_NAMEDTUPLE_ENTRIES = {"_fields", "_field_defaults", "__new__", "__slots__", "__match_args__"}
_NAMEDTUPLE_ENTRIES |= {"__orig_bases__"}
_DATACLASS_ENTRIES = {"__dataclass_fields__", "__dataclass_params__"}
_DATACLASS_METHODS = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
_DATACLASS_METHODS |= {"__lt__", "__le__", "__gt__", "__ge__"}
_GENERATING_MODULES = {"dataclasses", "reprlib", "collections", "enum", "typing"}
# The keywords of `dataclass` and of `field` that are saved. Every Python from 3.10 takes them.
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


class Reducer:
    """The `reducer_override` of one pickler."""

    def __init__(self) -> None:
        self._functions = _FunctionReducer()
        self._is_stock = True  # So far, the bytes are those that stock pickle would write.

    def __call__(self, obj: Any) -> Any:
        # Leave unportable names alone until the file needs spawnsafe to load anyway.
        reduced = (None if self._is_stock else _reduce_unportable(obj)) or self._reduce(obj)
        self._is_stock &= reduced is None
        return reduced or NotImplemented

    def _reduce(self, obj: Any) -> _Reduced | None:
        cls = type(obj)
        if cls is FunctionType and not _is_saved_by_name(obj):
            return _reduce_singledispatch(obj) or self._functions.reduce_function(obj)
        if issubclass(cls, type):
            is_by_name = _is_saved_by_name(obj) or layout.is_native(obj)
            return None if is_by_name else _reduce_class(obj, self._functions)
        if cls is MethodType and not _is_found_by_getattr(obj):
            return _reduced(_part("method", obj.__func__, obj.__self__))
        if issubclass(cls, ModuleType):
            return self._functions.reduce_module(obj)
        if cls is CodeType:
            return _reduced(_code_part(obj))
        return _reduce_other(obj, cls)


def _part(kind: str, *arguments: object) -> Call:
    """Return what loads as `loading.KINDS[kind](*arguments)`."""
    return Call(_stored.build, _stored.VERSION, kind, *arguments)


def _reduced(make: Call, steps: Sequence[Call] = ()) -> _Reduced:
    """Pass the steps as pickle's state, which loads after `make`. In a cycle they may run twice."""
    if not steps:
        return make.function, make.args
    return make.function, make.args, tuple(steps), None, None, _stored.finish


def _is_importable(module: str | None) -> bool:
    """Whether another program could import a module, given the same `sys.path`."""
    if not module or module in ownership.MAIN_NAMES:
        return False
    return not ownership.is_user_module(module) or peers.is_importable(module)


def _is_saved_by_name(obj: Any) -> bool:
    """Whether stock pickle's reference to a function or class would lead another program to it."""
    module, qualname = names.name_of(obj)
    return names.look_up(module, qualname) is obj and _is_importable(module)


def _annotations_of(obj: Any) -> dict[str, Any]:
    """Return values, or else strings: the `__annotate__` of 3.14 would not run on older Pythons."""
    if sys.version_info >= (3, 14):
        import annotationlib

        for form in (annotationlib.Format.VALUE, annotationlib.Format.STRING):
            with contextlib.suppress(Exception):  # An annotation may be any expression.
                return dict(annotationlib.get_annotations(obj, format=form))
        return {}
    else:
        value = vars(obj).get("__annotations__") if isinstance(obj, type) else obj.__annotations__
        return dict(value) if isinstance(value, dict) else {}


def _code_part(code: CodeType, namespace: dict[str, Any] | None = None) -> Call:
    """Return the source if it still compiles to this code, and else the bytecode."""
    definition = function_source.find_definition(code, namespace)
    if definition is not None:
        return _part("source", os.path.basename(code.co_filename), *definition)
    compiled = marshal.dumps(code)
    where = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
    python = (sys.implementation.name, platform.python_version(), MAGIC_NUMBER)
    return _part("bytecode", where, *python, compiled, zlib.crc32(compiled))


class _FunctionPlan(NamedTuple):
    make: Call
    early: list[Call]  # Steps whose values hold nothing else that is saved by value.
    late: list[Call]


class _FunctionReducer:
    """Reduces functions and modules. Those that share cells or globals still do once loaded."""

    def __init__(self) -> None:
        # Both are keyed by id. Each entry also holds the object, so that its id is not reused.
        self._plans: dict[int, tuple[_FunctionPlan, object]] = {}
        self._parts: dict[int, tuple[Call, object]] = {}  # For code, cells and globals.

    def reduce_function(self, function: FunctionType) -> _Reduced:
        # "same" returns its argument. If `_filling_steps` has saved `plan.make`, pickle reuses it.
        plan = self.plan(function)
        return _reduced(_part("same", plan.make), [*plan.early, *plan.late])

    def reduce_module(self, module: ModuleType) -> _Reduced:
        namespace = namespace_of(module)
        name = names.registered_name(namespace)
        if _is_importable(name):
            return _reduced(Call(importlib.import_module, name))
        parent, _, child = str(namespace.get("__name__")).rpartition(".")
        if _is_importable(parent) and names.look_up(parent, child) is module:
            return _reduced(Call(getattr, Call(importlib.import_module, parent), child))
        if name in ownership.MAIN_NAMES:
            raise TypeError("the script itself is no part of a file")
        wanted = [key for key in namespace if not key.startswith("__")]
        steps = list(self._global_steps(namespace, wanted, None))
        return _reduced(_part("same", self._module_part(namespace)), steps)

    def plan(self, function: FunctionType) -> _FunctionPlan:
        """Return the calls that make and fill a function, which are the same each time."""
        if id(function) in self._plans:
            return self._plans[id(function)][0]
        code, namespace = function.__code__, function.__globals__
        home = names.registered_name(namespace)
        if home and _is_importable(home) and not ownership.is_user_module(home):
            module, steps = Call(importlib.import_module, home), []  # A library's closure.
        else:
            module = self._module_part(namespace)
            names_in = (
                bytecode.mentions if bytecode.may_read_any_global(code) else bytecode.read_globals
            )
            steps = list(self._global_steps(namespace, names_in(code), code))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        empty = {name: self._shared(cell, lambda: _part("cell")) for name, cell in cells.items()}
        code_part = self._shared(code, lambda: _code_part(code, namespace))
        make = _part("function", code_part, module, empty)
        fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
        fields.update(__dict__=vars(function), __annotations__=_annotations_of(function))
        steps += (_part("attribute", make, name, value) for name, value in fields.items())
        contents = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # The cell is empty.
                contents[name] = cell.cell_contents
        steps += _submodule_imports(contents.values(), code)
        steps += (_part("attribute", empty[k], "cell_contents", v) for k, v in contents.items())
        plan = _FunctionPlan(make, [], [])
        for step in steps:  # The last argument of a step is the value that it sets.
            (plan.early if _is_self_contained(step.args[-1]) else plan.late).append(step)
        self._plans[id(function)] = (plan, function)
        return plan

    def _shared(self, original: object, make_part: Callable[[], Call]) -> Call:
        """Return the one part for `original`. Pickle's memo then has it load as one object."""
        if id(original) not in self._parts:
            self._parts[id(original)] = (make_part(), original)
        return self._parts[id(original)][0]

    def _module_part(self, namespace: dict[str, Any]) -> Call:
        fields = (str(namespace.get("__name__")), namespace.get("__package__"))
        return self._shared(namespace, lambda: _part("module", *fields))

    def _global_steps(
        self, namespace: dict[str, Any], wanted: Iterable[str], code: CodeType | None
    ) -> Iterator[Call]:
        """Yield the steps that set the `wanted` globals in the loader's copy of `namespace`."""
        values = {name: namespace[name] for name in sorted(wanted) if name in namespace}
        values.pop("__builtins__", None)
        home = names.registered_name(namespace)
        yield from _submodule_imports(values.values(), code) if code else ()
        for name, value in values.items():
            inner = namespace_of(value)
            if code and inner and _is_module_by_value(inner) and inner is not namespace:
                # For code that says `helpers.scale`, only `scale` is saved of `helpers`.
                yield from self._global_steps(inner, bytecode.names(code), None)
                value = self._module_part(inner)
            elif home and _is_sentinel_or_lock(value) and _is_importable(home):
                # The module's importable functions use the original, so a copy would not do.
                value = Call(getattr, Call(importlib.import_module, home), name)
            yield _part("attribute", self._module_part(namespace), name, value)


def _is_self_contained(value: object) -> bool:
    """Whether a value is saved by name, or is plain data. Only 100 items are looked at."""
    if ownership.is_definition(value):
        return _is_saved_by_name(value)
    module = names.registered_name(namespace_of(value)) if namespace_of(value) else None
    return graph.is_plain(value, 100) or _is_importable(module)


def _is_module_by_value(namespace: dict[str, Any]) -> bool:
    name = names.registered_name(namespace)
    return not _is_importable(name) if name else "." not in str(namespace.get("__name__"))


def _is_sentinel_or_lock(value: object) -> bool:
    """Whether only a value's identity matters, as with `MISSING = object()` or a lock."""
    return type(value) is object or names.name_of(type(value))[0] == "_thread"


def _submodule_imports(values: Iterable[object], code: CodeType) -> list[Call]:
    """Return steps that import `xml.dom`, say, if `xml` is in `values` and `code` names `dom`."""
    namespaces = map(namespace_of, values)
    prefixes = [f"{ns['__name__']}." for ns in namespaces if "__path__" in ns and "__name__" in ns]
    words = bytecode.names(code)
    return [
        _part("import", name)
        for name in (sorted(sys.modules) if prefixes else ())
        if any(name.startswith(p) and words.issuperset(name[len(p) :].split(".")) for p in prefixes)
    ]


def _reduce_class(cls: type, functions: _FunctionReducer) -> _Reduced:
    namespace, bases = layout.class_dict(cls), layout.class_field(cls, "__bases__")
    members = {k: v for k, v in namespace.items() if not definitions.is_remade(cls, k, v)}
    members = {k: v for k, v in members.items() if k not in _VERSION_SPECIFIC}
    name = layout.class_field(cls, "__name__")
    header = (definitions.token_of(cls), name, module_name_of(cls), cls.__qualname__)
    dataclass, steps = None, []
    if issubclass(cls, enum.Enum):
        constants = cls.__members__.items()
        make = _part("enum", *header, type(cls), bases, [_enum_member(*pair) for pair in constants])
        members = {k: v for k, v in members.items() if _is_written_in_enum(cls, k, v)}
        steps.append(_part("members", cls, {k: _enum_member_state(v) for k, v in constants}))
    elif bases[:1] == (tuple,) and "_fields" in namespace and "_field_defaults" in namespace:
        make = _part("namedtuple", *header, namespace["_fields"], cls.__new__.__defaults__)
        generated = _NAMEDTUPLE_ENTRIES.union(namespace["_fields"])
        members = {k: v for k, v in members.items() if k not in generated and not _is_generated(v)}
    else:
        slots = definitions.slots_of(cls) if "__slots__" in namespace else None
        make = _part("class", *header, type(cls), bases, slots)
        if "__dataclass_params__" in namespace:
            members, dataclass = _split_dataclass(cls, members)
        if _is_generated(members.get("__subclasshook__")):  # `typing.Protocol` adds one.
            del members["__subclasshook__"]
    if annotations := _annotations_of(cls):
        members["__annotations__"] = annotations
    done = _part("done", cls, tuple(namespace), layout.virtual_subclasses(cls), dataclass)
    return _reduced(make, [*steps, *_filling_steps(cls, members, functions), done])


def _filling_steps(cls: type, members: dict[str, Any], functions: _FunctionReducer) -> list[Call]:
    """Return the steps that set a class's attributes, ordered so that it is usable on the way.

    A method's globals may hold an instance of the class, whose loading calls `__hash__`, say. So
    small constants and all methods are set first, with only those steps that load nothing more.
    """
    early = []
    for name, value in members.items():
        if type(value) is FunctionType and not _is_saved_by_name(value):
            plan = functions.plan(value)
            early += [_part("member", cls, name, plan.make), *plan.early]
            early += (step for step in plan.late if step.args[-1] is cls)  # As for `super()`.
        elif name in ("__parameters__", "__abstractmethods__") or graph.is_plain(value, 10):
            early.append(_part("member", cls, name, value))
    ordered = sorted(members.items(), key=lambda pair: definitions.fill_order(*pair))
    return [*early, *(_part("member", cls, name, value) for name, value in ordered)]


def _is_generated(value: Any) -> bool:
    """Whether a class's attribute is a function that the standard library has put there."""
    function = getattr(value, "__func__", value)
    if type(function) is not FunctionType:
        return False
    # `dataclasses` wraps `__repr__` against recursion, and compiles its methods with `exec`.
    function = inspect.unwrap(function) if function.__name__ == "__repr__" else function
    code = function.__code__
    if code.co_filename != "<string>":
        return function.__globals__.get("__name__") in _GENERATING_MODULES
    if sys.version_info >= (3, 11):
        return "__create_fn__" in code.co_qualname
    else:
        return code.co_name in _DATACLASS_METHODS and bool(code.co_flags & inspect.CO_NESTED)


def _enum_member(name: str, member: enum.Enum) -> tuple[str, tuple[Any, ...], object]:
    native: Any = layout.native_base(type(member))  # Such as `int`, for an `IntEnum`.
    return name, () if native is object else native.__getnewargs__(member), member._value_


def _enum_member_state(member: enum.Enum) -> dict[str, Any]:
    return {k: v for k, v in graph.attributes(member) if k not in _ENUM_MEMBER_ENTRIES}


def _is_written_in_enum(cls: Any, name: str, value: Any) -> bool:
    """Whether an enum's attribute is from its author, and is not a member or what makes members."""
    if name in cls.__members__ or name in ("__new__", "__new_member__", "_new_member_"):
        return False
    is_function = type(getattr(value, "__func__", value)) is FunctionType
    is_reserved = name.startswith("_") and name.endswith("_") and name != "__doc__"
    return not is_reserved or (is_function and not _is_generated(value))


def _split_dataclass(cls: Any, members: dict[str, Any]) -> tuple[dict[str, Any], object]:
    """Return the members that the author wrote, and the arguments of `loading._make_dataclass`."""
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    annotated = _annotations_of(cls)  # The other fields are inherited.
    fields = {k: _describe_field(v) for k, v in cls.__dataclass_fields__.items() if k in annotated}
    written = {k: v for k, v in members.items() if k not in _DATACLASS_ENTRIES}
    written = {k: v for k, v in written.items() if not (k[:2] == "__" and _is_generated(v))}
    if "__slots__" in members and options["frozen"]:  # Only `slots=True` would add these again.
        written.update({k: members[k] for k in ("__getstate__", "__setstate__") if k in members})
    if options["eq"] and "__hash__" in written and written["__hash__"] is None:
        del written["__hash__"]  # `eq=True` sets this again.
    return written, (options, fields)


def _describe_field(field: dataclasses.Field[Any]) -> tuple[str, dict[str, Any]]:
    """Return "field", "field_classvar" or "field_initvar", and the keywords for `field()`."""
    given = {name: getattr(field, name) for name in _FIELD_OPTIONS}
    options = {name: value for name, value in given.items() if value is not dataclasses.MISSING}
    kind: str = field._field_type.name  # type: ignore[attr-defined]
    return kind.removeprefix("_").lower(), {**options, "metadata": dict(field.metadata)}


def _reduce_unportable(obj: Any) -> _Reduced | None:
    """Reduce what pickle would save by a name that only some Pythons or systems can load."""
    if obj is enum.EnumMeta:  # From 3.11 its name is `EnumType`.
        return _reduced(Call(getattr, enum, "EnumMeta"))
    if type(obj) is pathlib.PosixPath or type(obj) is pathlib.WindowsPath:
        return _reduced(_part("path", obj.as_posix()))
    return None


def _reduce_singledispatch(function: Any) -> _Reduced | None:
    """Have the loader call `singledispatch` again, since its closure holds weak references."""
    if function.__globals__ is not vars(functools) or "registry" not in vars(function):
        return None
    if "dispatch" not in function.__code__.co_freevars:
        return None
    cases = function.registry.items()
    steps = [Call(operator.methodcaller("register", *case), function) for case in cases]
    steps += (_part("attribute", function, k, getattr(function, k)) for k in _NAMING_FIELDS)
    return _reduced(Call(functools.singledispatch, function.registry[object]), steps)


def _is_found_by_getattr(method: MethodType) -> bool:
    """Whether pickle's `getattr(owner, name)` works: a name may be shadowed, mangled or missing."""
    owner = method.__self__
    entry = inspect.getattr_static(owner, getattr(method.__func__, "__name__", ""), None)
    is_same = (entry.__func__ if isinstance(entry, classmethod) else entry) is method.__func__
    return is_same and _is_saved_by_name(owner if isinstance(owner, type) else type(owner))


def _reduce_other(obj: Any, cls: type) -> _Reduced | None:
    """Reduce descriptors, wrappers of functions, and the other things that pickle gets wrong."""
    if issubclass(cls, staticmethod | classmethod):
        return _reduced(_part("descriptor", cls, obj.__func__))
    if issubclass(cls, property):
        make = _part("descriptor", cls, obj.fget, obj.fset, obj.fdel, obj.__doc__)
        return _reduced(make, _attribute_steps(obj))
    if cls is struct_access.LRU_CACHE:
        if hasattr(obj, "__qualname__") and _is_saved_by_name(obj):
            return None
        steps = _attribute_steps(obj, "cache_parameters", "__annotate__", "__type_params__")
        return _reduced(_part("cache", obj.__wrapped__, obj.cache_parameters()), steps)
    if cls is functools.cached_property:
        return _reduced(_part("cached_property", obj.func, obj.attrname))
    if cls is functools.singledispatchmethod:
        step = _part("attribute", obj, "dispatcher", obj.dispatcher)
        return _reduced(Call(cls, obj.func), [step])
    if cls is functools.partialmethod:
        return _reduced(Call(functools.partial(cls, **obj.keywords), obj.func, *obj.args))
    is_local_error = issubclass(cls, BaseException) and not _is_saved_by_name(cls)
    if is_local_error and instances.pickle_gets_exception_wrong(cls):
        reduced = instances.reduce_exception_for_message(obj)  # This does not call `__init__`.
        # A file may name no function of ours outside `_stored`.
        return None if reduced[0] is instances.make_exception else reduced
    if cls is MappingProxyType:
        return _reduced(_part("mappingproxy", dict(obj)))
    if cls.__module__ in ("typing", "annotationlib"):
        return _reduce_typing_object(obj, cls.__name__)
    return None


def _attribute_steps(obj: object, *skipped: str) -> list[Call]:
    items = getattr(obj, "__dict__", {}).items()
    return [_part("attribute", obj, name, value) for name, value in items if name not in skipped]


def _reduce_typing_object(obj: Any, kind: str) -> _Reduced | None:
    if kind == "ForwardRef":
        return _reduced(_part("typing", kind, (obj.__forward_arg__,), {}))
    if kind not in ("TypeVar", "ParamSpec", "TypeVarTuple", "NewType", "TypeAliasType"):
        return None
    module = str(getattr(obj, "__module__", ""))
    if names.look_up(module, obj.__name__) is obj and _is_importable(module):
        return None
    if kind == "TypeAliasType":  # An alias may refer to itself, and Python has none before 3.12.
        return _reduced(_part("same", Any))
    if kind == "NewType":
        return _reduced(_part("typing", kind, (obj.__name__, obj.__supertype__), {}))
    options = {k: getattr(obj, f"__{k}__", None) for k in ("bound", "covariant", "contravariant")}
    arguments = (obj.__name__, *getattr(obj, "__constraints__", ()))
    return _reduced(_part("typing", kind, arguments, {k: v for k, v in options.items() if v}))

"""Instances as fork sees them: their `__dict__`, slots and items, with none of their hooks run."""

from __future__ import annotations

import builtins
import collections
import contextlib
import copyreg
import enum
import gc
import io
import types
from collections.abc import Callable, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

from .. import _state
from .._compat import layout, mp
from .._compat.layout import SCALARS, module_name_of
from .._inspect import graph, names
from .._inspect.ownership import (
    FRAMEWORKS,
    is_user_class,
    is_user_module,
    package_of,
    recorded_late,
)
from . import references
from .placeholder import Placeholder
from .recipes import Call, Recipe, Refusal, attempt, attempt_step, reducer

_set_attribute = object.__setattr__
_new = object.__new__
# Bases written in C that add no state of their own.
STATELESS = frozenset(
    map(id, (object, types.SimpleNamespace, *(cls.__base__ for cls in (io.IOBase, io.RawIOBase))))
) | {id(io.BufferedIOBase.__base__), id(io.TextIOBase.__base__)}


def raw_reducer(cls: type) -> Callable[[Any], Any]:
    """Return the function that reduces instances of a class with no hidden state."""
    hash_owner = layout.defining_class(cls, "__hash__") or object
    hashed_by_state = layout.class_dict(hash_owner)["__hash__"] and not layout.is_native(hash_owner)
    finalised = layout.defining_class(cls, "__del__") is not None
    if not (hashed_by_state or finalised) and _has_plain_dict(cls):
        state_of, arguments = layout.dict_descriptor(cls).__get__, (cls,)
        return lambda obj: (_make_plain, arguments, state_of(obj), None, None, _set_dict)

    def reduce(obj: object) -> Recipe:
        # A set in a cycle hashes its member before that is filled, so some state goes ahead.
        early = [pair for pair in graph.attributes(obj) if hashed_by_state and _is_simple(pair[1])]
        return Recipe(_make_instance, (cls, early, finalised))

    return reduce


def _has_plain_dict(cls: type) -> bool:
    descriptor = layout.dict_descriptor(cls)
    return (
        layout.native_base(cls) is object
        and type(descriptor) is types.GetSetDescriptorType
        and layout.class_dict(layout.defining_class(cls, "__dict__") or cls)["__dict__"]
        is descriptor
        and not layout.all_slots(cls)
    )


def _is_simple(value: Any, depth: int = 3) -> bool:
    """Whether a value is small, and cannot lead back to what holds it."""
    kind = type(value)
    if id(kind) in SCALARS or issubclass(kind, (type, enum.Enum)) or kind is Placeholder:
        return True
    if not gc.is_tracked(value):
        return True
    if depth == 0 or kind is types.FunctionType:
        return False
    parts = [part for _, part in graph.edges(value, 65)]
    return len(parts) <= 64 and all(_is_simple(part, depth - 1) for part in parts)


def _make_plain(cls: Any) -> object:
    if type(cls) is Placeholder:
        return cls
    try:
        return _new(cls)
    except TypeError:
        return make_empty(cls)


def _set_dict(obj: object, state: dict[str, Any]) -> None:
    if type(obj) is not Placeholder:
        _set_attribute(obj, "__dict__", state)


def make_empty(cls: Any, *args: Any) -> Any:
    """Make an instance with its native base's `__new__` alone."""
    if type(cls) is Placeholder:
        return cls
    native: Any = layout.native_base(cls)
    abstract = layout.class_dict(cls).get("__abstractmethods__")
    if not abstract:
        return native.__new__(cls, *args)
    flag = layout.class_dict(type)["__abstractmethods__"]
    flag.__set__(cls, frozenset())
    try:
        return native.__new__(cls, *args)
    finally:
        flag.__set__(cls, abstract)


def _make_instance(cls: Any, early: list[tuple[str, Any]], finalised: bool) -> object:
    obj = make_empty(cls)
    if finalised:  # A cycle can make pickle build an instance twice, and drop the spare.
        _state.kept_alive.append(obj)
    set_attributes(obj, early)
    return obj


def set_attributes(obj: object, pairs: list[tuple[str, Any]]) -> None:
    """Put values in an instance's slots or `__dict__`, whichever has their names."""
    cls = type(obj)
    if cls is Placeholder or not pairs:
        return
    slots = {slot.__name__: slot for slot in layout.all_slots(cls)}
    for name, value in pairs:
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            layout.dict_descriptor(cls).__get__(obj)[name] = value


def attribute_reader(cls: type) -> Callable[[Any], list[Call]]:
    """Return the function that gives the steps which restore an instance's dict and slots."""
    descriptor, slots = layout.dict_descriptor(cls), layout.all_slots(cls)
    shares_dict = not layout.is_native(cls)

    def steps(obj: object) -> list[Call]:
        found = []
        state = None if descriptor is None else descriptor.__get__(obj)
        if state is not None and (shares_dict or state):
            found.append(Call(_adopt_dict, obj, state))
        for slot in slots:
            try:
                found.append(
                    Call(
                        _set_slot,
                        obj,
                        slot,
                        references.with_worker_thread_ident(slot.__get__(obj), slot.__name__),
                    )
                )
            except AttributeError:
                continue
        return found

    return steps


def _adopt_dict(obj: object, state: dict[str, Any]) -> None:
    """Use the very dict where possible: instances may share one, or be their own."""
    if type(obj) is Placeholder:
        return
    descriptor = layout.dict_descriptor(type(obj))
    if descriptor is None:
        return
    made = descriptor.__get__(obj)
    if made is state:
        return
    try:
        descriptor.__set__(obj, state)
    except (AttributeError, TypeError):
        made.update(state)
    else:
        for name, value in made.items():
            dict.setdefault(state, name, value)


def _set_slot(obj: object, slot: Any, value: object) -> None:
    if type(obj) is not Placeholder:
        slot.__set__(obj, value)


def _reduce_immutable(base: Any, copy: Callable[[Any], object]) -> None:
    def reduce(obj: object, _attachments: object) -> Recipe:
        # An enum's members are hashed by a name that they hold beside their value.
        early = [pair for pair in graph.attributes(obj) if id(type(pair[1])) in SCALARS]
        if early:
            return Recipe(_make_immutable, (type(obj), copy(obj), early))
        return Recipe(make_empty, (type(obj), copy(obj)))

    reducer(base, plain_copy=True)(reduce)


def _make_immutable(cls: type, value: object, early: list[tuple[str, Any]]) -> object:
    obj = make_empty(cls, value)
    set_attributes(obj, early)
    return obj


for _base in (int, float, complex, str, bytes):
    _reduce_immutable(_base, lambda obj, base=_base: base(*base.__getnewargs__(obj)))  # type: ignore[misc]
_reduce_immutable(
    tuple, lambda obj: tuple(map(references.with_worker_thread_ident, tuple.__iter__(obj)))
)
_reduce_immutable(frozenset, lambda obj: list(frozenset.__iter__(obj)))


@reducer(
    list,
    set,
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    plain_copy=True,
)
def _reduce_container(obj: Any, _attachments: object) -> Recipe:
    native: Any = layout.native_base(type(obj))
    items = list(native.items(obj) if issubclass(native, dict) else native.__iter__(obj))
    setting = None
    if native is collections.defaultdict:
        setting = vars(native)["default_factory"].__get__(obj)
    elif native is collections.deque:
        setting = vars(native)["maxlen"].__get__(obj)
    early = [pair for pair in graph.attributes(obj) if id(type(pair[1])) in SCALARS]
    steps = [Call(_fill_container, obj, items, setting)] if items or setting is not None else []
    return Recipe(_make_instance, (type(obj), early, False), steps)


def _fill_container(obj: Any, items: list[Any], setting: Any) -> None:
    if type(obj) is Placeholder:
        return
    native: Any = layout.native_base(type(obj))
    if native is collections.OrderedDict:
        for key, value in items:
            native.__setitem__(obj, key, value)
    elif native is collections.defaultdict:
        native.__init__(obj, setting, items)
    elif native is collections.deque:
        native.__init__(obj, items, setting)
    else:
        native.__init__(obj, items)


# SECTION: Instances through their own pickling hooks, for those that cannot be copied as they are.


_REBUILDING = ("__reduce_ex__", "__reduce__", "__getnewargs_ex__", "__getnewargs__")
_ALL = (*_REBUILDING, "__getstate__", "__setstate__")
_PROTOCOL = 5
# The state of these libraries' objects is too tightly tied to their process to be copied.
TRUSTED_PACKAGES = {"datasets", "pyarrow", "matplotlib", "polars", "numba"}
# Their hooks look a model's part up in the model, which is itself still being loaded.
_MAPPERS = {"sqlalchemy", "django", "peewee"}


def _authors(cls: type, hooks: tuple[str, ...]) -> list[type]:
    found = (layout.defining_class(cls, name) for name in hooks)
    return [author for author in found if author is not None and not layout.is_native(author)]


def has_hooks(cls: type) -> bool:
    """Whether Python code says how to pickle this class's instances."""
    return any(module_name_of(author) != "enum" for author in _authors(cls, _ALL))


def has_own_hooks(cls: type) -> bool:
    """Whether a class defines such a hook itself, and does not just inherit them."""
    return not layout.class_dict(cls).keys().isdisjoint(_ALL)


def _home_of(hook: object) -> str:
    return str(getattr(hook, "__globals__", {}).get("__name__", ""))


def names_its_constructor(cls: type) -> bool:
    """Whether a class has a `__reduce__`, or the like, that is written in Python."""
    return bool(_authors(cls, _REBUILDING))


def prefers_hooks(cls: type) -> bool:
    """Whether a library's class is better rebuilt its own way, even if it could be copied.

    One that names its own constructor may be interned, as time zones and loggers are. A copy is
    as good only where the table of instances travels with it, as a library's recorded state does.
    One with a finaliser owns something outside the process.
    """
    if is_user_class(cls) or issubclass(cls, (BaseException, tuple, dict, list)):
        return False
    # A proxy's class, such as Celery's, may not tell its module. Its methods do.
    owners = ((layout.defining_class(cls, name), name) for name in _REBUILDING)
    hooks = (
        layout.class_dict(c)[name]
        for c, name in owners
        if c is not None and not layout.is_native(c)
    )
    for home in map(_home_of, hooks):
        is_recorded = package_of(home) not in ("", *FRAMEWORKS) and home not in recorded_late
        if not (is_user_module(home) or is_recorded or package_of(home) in _MAPPERS):
            return True
    owns_resources = bool(_authors(cls, ("__del__",)))
    trusted = module_name_of(cls).partition(".")[0] in TRUSTED_PACKAGES
    return has_hooks(cls) and (owns_resources or trusted)


def reduce_by_hooks(
    obj: Any, registered: Callable[[Any], Any] | None, missing: Sequence[tuple[str, Any]] = ()
) -> Recipe:
    """Return the recipe that pickle would use, with every call in it guarded.

    The attributes in `missing` are added afterwards, where the hooks have not made them.
    """
    cls: Any = type(obj)
    reduced = registered(obj) if registered else cls.__reduce_ex__(obj, _PROTOCOL)
    what = names.describe(cls)
    if isinstance(reduced, str):
        return _reduce_global(obj, reduced, what)
    function, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    if type(arguments) is not tuple or not callable(function):
        raise TypeError("its __reduce__ does not return a callable and a tuple")
    steps = []
    if items is not None or pairs is not None:
        steps.append(
            Call(attempt_step, what, _add_items, obj, list(items or ()), list(pairs or ()))
        )
    if state is not None:
        steps.append(Call(attempt_step, what, setter or set_state, obj, state))
    # A subclass that adds attributes or arguments, and no hooks, would lose them to its base's.
    authors = _authors(cls, _ALL)
    oblivious = (
        not registered and not layout.is_native(cls) and layout.native_base(cls) is not object
    )
    if oblivious and not any(map(is_user_class, authors)) and (is_user_class(cls) or not authors):
        if function is cls:
            function, arguments = _construct, (cls, *arguments)
        missing = list(graph.attributes(obj))
    if missing:
        steps.append(Call(_add_missing, obj, cls, list(missing)))
    return Recipe(attempt, (what, function, arguments), steps, False)


def _reduce_global(obj: object, name: str, what: str) -> Recipe:
    module = getattr(obj, "__module__", None) or module_name_of(type(obj))
    if names.look_up(module, name) is not obj:
        module = names.module_holding(obj, name)
    if is_user_module(module) or names.look_up(module, name) is not obj:
        raise Refusal(
            f"It is {what}, which only running the code that defines it can make.",
            "Define it at the top level of a module, outside the main guard.",
        )
    return Recipe(attempt, (what, names.load_global, (module, name)), (), False)


def _construct(cls: Any, *arguments: Any) -> object:
    """Call a class as its nearest ancestor from a library would be called."""
    base = next(base for base in cls.__mro__ if not is_user_class(base))
    obj = make_empty(cls, *arguments)
    if base.__init__ is not object.__init__:
        base.__init__(obj, *arguments)
    return obj


def _add_items(obj: Any, items: list[Any], pairs: list[tuple[Any, Any]]) -> None:
    for item in items:
        obj.append(item)
    for key, value in pairs:
        obj[key] = value


def _add_missing(obj: object, cls: type, pairs: list[tuple[str, Any]]) -> None:
    if type(obj) is cls:
        present = dict(graph.attributes(obj))
        set_attributes(obj, [pair for pair in pairs if pair[0] not in present])


def set_state(obj: Any, state: Any) -> None:
    """Do what pickle does with an object's state."""
    if layout.defining_class(type(obj), "__setstate__") is not None:
        type(obj).__setstate__(obj, state)
        return
    state, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    set_attributes(obj, [*(state or {}).items(), *(slots or {}).items()])


def registered_reducers() -> dict[int, Callable[[Any], Any]]:
    """Return, by the id of their type, the reducers given to copyreg and to multiprocessing."""
    table = {**copyreg.dispatch_table, **mp.registered_reducers()}
    return {id(cls): function for cls, function in table.items()}


# SECTION: Exceptions without their `__init__`, which pickle would call with the wrong arguments.


NamedValues = list[tuple[str, Any]]

_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())
_EXCEPTION_HOOKS = ("__reduce_ex__", "__reduce__", "__setstate__")
# A group's parts go to `__new__`. What an AttributeError was about stays, as it does with pickle.
_NOT_FIELDS = {"message", "exceptions", "obj", "__suppress_context__", "__dict__", "__weakref__"}
_CHAIN = ("__cause__", "__context__", "__suppress_context__")


def is_builtin_exception(cls: type) -> bool:
    """Whether all that an exception holds outside its attributes can be read and set."""
    return names.name_of(layout.native_base(cls))[0] == "builtins"


def pickle_gets_exception_wrong(cls: type) -> bool:
    """Whether pickle would get a class's instances wrong, and their author has not seen to that."""
    if not is_builtin_exception(cls) or any(_is_python(cls, hook) for hook in _EXCEPTION_HOOKS):
        return False
    if names.name_of(cls)[1] == "MaybeEncodingError":  # Its text stays as it is under fork.
        return False
    return _is_python(cls, "__init__") or _is_python(cls, "__new__") or bool(layout.all_slots(cls))


def _is_python(cls: type, name: str) -> bool:
    found = layout.class_dict(layout.defining_class(cls, name) or object).get(name)
    return type(found) in (FunctionType, staticmethod)


def exception_new_args(error: Any) -> tuple[Any, ...]:
    """Return what `make` needs beside the class."""
    if isinstance(error, _GROUP):
        return error.message, list(error.exceptions)
    native: Any = layout.native_base(type(error))
    return () if is_builtin_exception(native) else tuple(native.__reduce__(error)[1])


def exception_fields(error: BaseException) -> NamedValues:
    """Return the arguments, and what else the built-in base holds, such as `errno`."""
    found = [("args", vars(BaseException)["args"].__get__(error))]
    for base in layout.native_base(type(error)).__mro__:
        for name, field in vars(base).items() if is_builtin_exception(base) else ():
            is_field = type(field) is MemberDescriptorType or name == "characters_written"
            if is_field and name not in _NOT_FIELDS:
                with contextlib.suppress(AttributeError):
                    found.append((name, field.__get__(error)))
    return [pair for pair in found if pair[1] is not None]  # An OSError prints a None that is set.


def make_exception(cls: type, seed: tuple[Any, ...]) -> Any:
    """Return an exception that is still to be filled."""
    error = make_empty(cls, *seed)
    if not is_builtin_exception(cls):
        layout.native_base(cls).__init__(error, *seed)  # type: ignore[misc]
    return error


def fill_exception(error: Any, state: tuple[NamedValues, NamedValues]) -> None:
    """Give an exception its fields and its attributes."""
    if type(error) is not Placeholder:
        native = layout.native_base(type(error))
        for name, value in state[0]:
            getattr(native, name).__set__(error, value)
        set_attributes(error, state[1])


def reduce_exception_for_message(error: BaseException) -> tuple[Any, ...]:
    """Return what `__reduce__` should have."""
    cls, fields, attributes = type(error), exception_fields(error), list(graph.attributes(error))
    if _is_python(cls, "__setattr__") or layout.defining_class(cls, "args") is not BaseException:
        return (
            make_exception,
            (cls, exception_new_args(error)),
            (fields, attributes),
            None,
            None,
            fill_exception,
        )
    # This names nothing of ours, as a connection or a manager may lead to any other program.
    return (
        layout.native_base(cls).__new__,
        (cls, *exception_new_args(error)),
        dict(fields + attributes),
    )


@reducer(BaseException)
def _reduce_exception(error: BaseException, _attachments: object) -> Recipe:
    fields = [*exception_fields(error), *((name, getattr(error, name)) for name in _CHAIN)]
    made = ("an exception", make_exception, (type(error), exception_new_args(error)))
    return Recipe(attempt, made, [Call(fill_exception, error, (fields, []))])

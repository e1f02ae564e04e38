"""Reduces instances, mostly for snapshots: as a raw copy, by their pickling hooks, or as errors.

*Hooks* are `__reduce__`, `__getstate__` and the like. Fork runs none of them, nor `__init__`, so a
*raw copy* of the `__dict__`, slots and items is closest to fork. If a class fails to load in the
worker, it becomes a placeholder, as do all its instances.

*Early* attributes are set as an instance is made, before pickle memoizes it. In a cycle, a set or
dict may hash the instance before the later steps fill it, and `__hash__` may read such attributes.
"""

from __future__ import annotations

import builtins
import contextlib
import copyreg
import enum
import gc
import io
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

from .. import _state
from .._compat import layout, mp
from .._compat.layout import SCALARS, module_name_of
from .._inspect import graph, names
from .._inspect.ownership import is_user_class, is_user_module, package_of
from .._known_libraries import ALWAYS_BY_HOOKS, FRAMEWORKS
from . import references
from .placeholder import REAL_CLASS, Placeholder, obstacle_of
from .recipes import (
    REDUCERS,
    Call,
    Recipe,
    Refusal,
    attempt,
    attempt_step,
    find_for_class,
    record_failure,
    reducer,
)

NamedValues = list[tuple[str, Any]]

_object_setattr, _object_new = object.__setattr__, object.__new__  # Looked up once, for speed.
_IO_BASES = (io.IOBase, io.RawIOBase, io.BufferedIOBase, io.TextIOBase)
# The ids of the bases written in C that add no state of their own.
STATELESS = frozenset(map(id, (object, types.SimpleNamespace, *(c.__base__ for c in _IO_BASES))))
_IMMUTABLE_TYPES: tuple[Any, ...] = (tuple, int, str, float, complex, bytes, frozenset)
_MOST_EARLY_PARTS = 64  # A value that holds more objects is too large to be an early attribute.

_PROTOCOL = 5
_CONSTRUCTOR_HOOKS = ("__reduce_ex__", "__reduce__", "__getnewargs_ex__", "__getnewargs__")
_ALL_HOOKS = (*_CONSTRUCTOR_HOOKS, "__getstate__", "__setstate__")
_EXCEPTION_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())
_EXCEPTION_HOOKS = ("__reduce_ex__", "__reduce__", "__setstate__")
# A group's `message` and `exceptions` go to `__new__`. Pickle drops an AttributeError's `obj` too.
_NOT_FIELDS = {"message", "exceptions", "obj", "__suppress_context__", "__dict__", "__weakref__"}
_CHAIN_FIELDS = ("__cause__", "__context__", "__suppress_context__", "__traceback__")


def raw_reducer(cls: type) -> Callable[[Any], Any]:
    """Return the function that reduces instances of a class with no state in C.

    For an ordinary class, that function returns a `__reduce__` tuple: much faster than a `Recipe`.
    """
    hash_owner = layout.defining_class(cls, "__hash__") or object
    hashed_by_state = layout.class_dict(hash_owner)["__hash__"] and not layout.is_native(hash_owner)
    finalised = layout.defining_class(cls, "__del__") is not None
    if not (hashed_by_state or finalised) and _has_plain_dict(cls):
        state_of, arguments = layout.dict_descriptor(cls).__get__, (cls,)
        return lambda obj: (_make_plain, arguments, state_of(obj), None, None, _set_dict)

    def reduce(obj: object) -> Recipe:
        early = [p for p in graph.attributes(obj) if hashed_by_state and _can_load_early(p[1])]
        return Recipe(_make_instance, (cls, early, finalised))

    return reduce


@layout.per_class
def is_copied_plainly(cls: type) -> bool:
    """Whether a raw copy is all that a class's instances need, unless copyreg says otherwise."""
    if layout.defining_class(cls, "__del__") or REAL_CLASS in layout.class_dict(cls):
        return False
    if cls is Placeholder or issubclass(cls, enum.Enum):
        return False
    if layout.native_base(cls) is tuple:  # A named tuple's only hook gives its items.
        hooks = (name for name in _ALL_HOOKS if name != "__getnewargs__")
        has_other_hooks = _hook_owners(cls, tuple(hooks))
        return not has_other_hooks and is_user_class(cls)
    descriptor = layout.dict_descriptor(cls)
    if descriptor is not None and type(descriptor) is not types.GetSetDescriptorType:
        return False
    is_stateless = layout.native_base(cls) is object and not find_for_class(REDUCERS, cls)
    return is_stateless and not has_hooks(cls)


def _has_plain_dict(cls: type) -> bool:
    """Whether an instance is nothing but a `__dict__` that can be assigned in the usual way."""
    descriptor = layout.dict_descriptor(cls)
    if layout.native_base(cls) is not object or type(descriptor) is not types.GetSetDescriptorType:
        return False
    visible = layout.class_dict(layout.defining_class(cls, "__dict__") or cls)["__dict__"]
    return visible is descriptor and not layout.all_slots(cls)


def _can_load_early(value: Any, depth: int = 3) -> bool:
    """Whether an attribute's value is small, and cannot lead back to the instance."""
    kind = type(value)
    if id(kind) in SCALARS or issubclass(kind, (type, enum.Enum)) or kind is Placeholder:
        return True
    if not gc.is_tracked(value):  # Then it can be in no cycle.
        return True
    if depth == 0 or kind is types.FunctionType:
        return False
    parts = [part for _, part in graph.edges(value, _MOST_EARLY_PARTS + 1)]
    return len(parts) <= _MOST_EARLY_PARTS and all(_can_load_early(p, depth - 1) for p in parts)


def _make_plain(cls: Any) -> object:
    try:
        return _object_new(cls)
    except TypeError:  # The class is abstract, for example.
        return make_empty(cls)


def _set_dict(obj: object, state: dict[str, Any]) -> None:
    if type(obj) is not Placeholder:
        _object_setattr(obj, "__dict__", state)


def make_empty(cls: Any, *args: Any) -> Any:
    """Make an instance with its native base's `__new__` alone, even if the class is abstract."""
    if type(cls) is Placeholder:  # Not that itself, which a rerun may replace with the class.
        return record_failure(Placeholder(obstacle_of(cls)._replace(path=None)))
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


def _make_instance(cls: Any, early: NamedValues, finalised: bool, *args: Any) -> object:
    obj = make_empty(cls, *args)
    if finalised:  # In a cycle pickle may build a spare instance, whose `__del__` must not run.
        _state.kept_alive.append(obj)
    set_attributes(obj, early)
    return obj


def set_attributes(obj: object, pairs: NamedValues) -> None:
    """Put values in an instance's slots or `__dict__`, whichever has their names."""
    cls = type(obj)
    if cls is Placeholder or not pairs:
        return
    slots = layout.slots_by_name(cls)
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
        calls = []
        state = None if descriptor is None else descriptor.__get__(obj)
        if state is not None and (shares_dict or state):
            calls.append(Call(_adopt_dict, obj, state))
        for slot in slots:
            try:
                value = references.with_worker_thread_ident(slot.__get__(obj), slot.__name__)
            except AttributeError:  # The slot is empty.
                continue
            calls.append(Call(_set_slot, obj, slot, value))
        return calls

    return steps


def _adopt_dict(obj: object, state: dict[str, Any]) -> None:
    """Make `state` itself the `__dict__`: instances may share one, or be their own `__dict__`."""
    descriptor = None if type(obj) is Placeholder else layout.dict_descriptor(type(obj))
    if descriptor is None or (current := descriptor.__get__(obj)) is state:
        return
    try:
        descriptor.__set__(obj, state)
    except (AttributeError, TypeError):
        current.update(state)
    else:  # `state` may still be loading, so keep the early attributes.
        for name, value in current.items():
            dict.setdefault(state, name, value)


def _set_slot(obj: object, slot: Any, value: object) -> None:
    if type(obj) is not Placeholder:
        slot.__set__(obj, value)


def _scalar_attributes(obj: object) -> NamedValues:
    return [pair for pair in graph.attributes(obj) if id(type(pair[1])) in SCALARS]


@reducer(*_IMMUTABLE_TYPES, plain_copy=True)
def _reduce_immutable(obj: Any, _attachments: object) -> Recipe:
    """Reduce an instance of a subclass of these types, such as a named tuple or an `IntEnum`."""
    base = next(base for base in _IMMUTABLE_TYPES if issubclass(type(obj), base))
    if base is tuple:
        value: object = tuple(map(references.with_worker_thread_ident, tuple.__iter__(obj)))
    elif base is frozenset:
        value = list(frozenset.__iter__(obj))
    else:
        value = base(*base.__getnewargs__(obj))
    if early := _scalar_attributes(obj):  # An enum's members are hashed by their `_name_`.
        return Recipe(_make_instance, (type(obj), early, False, value))
    return Recipe(make_empty, (type(obj), value))


@reducer(list, set, dict, OrderedDict, defaultdict, deque, plain_copy=True)
def _reduce_container(obj: Any, _attachments: object) -> Recipe:
    native: Any = layout.native_base(type(obj))
    items = list(native.items(obj) if issubclass(native, dict) else native.__iter__(obj))
    setting = None
    if native is defaultdict:
        setting = vars(native)["default_factory"].__get__(obj)
    elif native is deque:
        setting = vars(native)["maxlen"].__get__(obj)
    steps = [Call(_fill_container, obj, items, setting)] if items or setting is not None else []
    return Recipe(_make_instance, (type(obj), _scalar_attributes(obj), False), steps)


def _fill_container(obj: Any, items: list[Any], setting: Any) -> None:
    if type(obj) is Placeholder:
        return
    native: Any = layout.native_base(type(obj))
    if native is OrderedDict:
        for key, value in items:
            native.__setitem__(obj, key, value)
    elif native is defaultdict:
        native.__init__(obj, setting, items)
    elif native is deque:
        native.__init__(obj, items, setting)
    else:
        native.__init__(obj, items)


def _hook_owners(cls: type, hooks: tuple[str, ...]) -> list[type]:
    """Return the classes written in Python from which a class gets any of these methods."""
    owners = (layout.defining_class(cls, name) for name in hooks)
    return [owner for owner in owners if owner is not None and not layout.is_native(owner)]


def has_hooks(cls: type) -> bool:
    """Whether Python code says how to pickle this class's instances."""
    return any(module_name_of(owner) != "enum" for owner in _hook_owners(cls, _ALL_HOOKS))


def has_own_hooks(cls: type) -> bool:
    """Whether a class defines a pickling hook itself, rather than inheriting it."""
    return not layout.class_dict(cls).keys().isdisjoint(_ALL_HOOKS)


def names_its_constructor(cls: type) -> bool:
    """Whether a class has a `__reduce__`, or the like, that is written in Python."""
    return bool(_hook_owners(cls, _CONSTRUCTOR_HOOKS))


def prefers_hooks(cls: type) -> bool:
    """Whether a library's class is better rebuilt by its hooks, even if it could be copied.

    A class with a `__reduce__` may intern its instances, as time zones and loggers do. A raw copy
    then works only if the table of instances travels too, which a framework's or the standard
    library's may not. A class with a `__del__` probably owns something outside the process.
    """
    if is_user_class(cls) or issubclass(cls, (BaseException, tuple, dict, list)):
        return False
    for name in _CONSTRUCTOR_HOOKS:
        for owner in _hook_owners(cls, (name,)):
            # A proxy's class, such as Celery's, may hide its module. The hook's globals do not.
            hook = layout.class_dict(owner)[name]
            module = str(getattr(hook, "__globals__", {}).get("__name__", ""))
            if package_of(module) in ("", *FRAMEWORKS) and not is_user_module(module):
                return True
    owns_resources = bool(_hook_owners(cls, ("__del__",)))
    is_listed = module_name_of(cls).partition(".")[0] in ALWAYS_BY_HOOKS
    return has_hooks(cls) and (owns_resources or is_listed)


def reduce_by_hooks(
    obj: Any, registered: Callable[[Any], Any] | None, missing: Sequence[tuple[str, Any]] = ()
) -> Recipe:
    """Return the recipe that pickle would use, with each call in it wrapped in `attempt`.

    `registered` is the class's reducer from `registered_reducers`, if it has one. The attributes in
    `missing` are added afterwards, where the hooks have not made them.
    """
    cls: Any = type(obj)
    reduced = registered(obj) if registered else cls.__reduce_ex__(obj, _PROTOCOL)
    what, is_beyond_hooks = _facts_for_hooks(cls)
    if isinstance(reduced, str):
        return _reduce_global(obj, reduced, what)
    function, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    if type(arguments) is not tuple or not callable(function):
        raise TypeError("its __reduce__ does not return a callable and a tuple")
    steps = []
    if items is not None or pairs is not None:
        contents = (list(items or ()), list(pairs or ()))
        steps.append(Call(attempt_step, what, _add_items, obj, *contents))
    if state is not None:
        steps.append(Call(attempt_step, what, setter or _set_state, obj, state))
    if not registered and is_beyond_hooks:
        if function is cls:
            function, arguments = _construct_as_base, (cls, *arguments)
        missing = list(graph.attributes(obj))
    if missing:
        steps.append(Call(_add_missing, obj, cls, list(missing)))
    return Recipe(attempt, (what, function, arguments), steps, False)


@layout.per_class
def _facts_for_hooks(cls: type) -> tuple[str, bool]:
    """Describe a class, and say if it has attributes and an `__init__` that its hooks know not of.

    That is so for a subclass in Python of a type in C.
    """
    owners = _hook_owners(cls, _ALL_HOOKS)
    extends_c_type = not layout.is_native(cls) and layout.native_base(cls) is not object
    lacks_own_hooks = not any(map(is_user_class, owners)) and (is_user_class(cls) or not owners)
    return names.describe(cls), extends_c_type and lacks_own_hooks


def plain_hooks_reducer(cls: Any, general: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a quicker `general`, for a class such as `date` whose hooks give only a call."""
    (what, is_beyond_hooks), hook = _facts_for_hooks(cls), cls.__reduce_ex__

    def reduce(obj: object) -> Any:
        try:
            reduced = hook(obj, _PROTOCOL)
        except Exception:  # `general` knows what to do then.
            reduced = None
        if type(reduced) is tuple and len(reduced) == 2 and type(reduced[1]) is tuple:
            return attempt, (what, *reduced)
        return general(obj)

    return general if is_beyond_hooks else reduce


def _reduce_global(obj: object, name: str, what: str) -> Recipe:
    """Reduce an object whose `__reduce__` has returned the name of a global."""
    module = getattr(obj, "__module__", None) or module_name_of(type(obj))
    if names.look_up(module, name) is not obj:
        module = names.module_holding(obj, name)
    if is_user_module(module) or names.look_up(module, name) is not obj:
        raise Refusal(
            f"It is {what}, which only running the code that defines it can make.",
            "Define it at the top level of a module, outside the main guard.",
        )
    return Recipe(attempt, (what, names.load_global, (module, name)), (), False)


def _construct_as_base(cls: Any, *arguments: Any) -> object:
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


def _add_missing(obj: object, cls: type, pairs: NamedValues) -> None:
    if type(obj) is cls:
        present = dict(graph.attributes(obj))
        set_attributes(obj, [pair for pair in pairs if pair[0] not in present])


def _set_state(obj: Any, state: Any) -> None:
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


def is_builtin_exception(cls: type) -> bool:
    """Whether all that an exception holds outside its attributes can be read and set."""
    return names.name_of(layout.native_base(cls))[0] == "builtins"


def pickle_gets_exception_wrong(cls: type) -> bool:
    """Whether an exception class needs `reduce_exception_for_message`.

    Pickle calls `cls(*error.args)`, which is wrong for an `__init__` with other parameters, and
    drops slots. A class with pickling hooks of its own is trusted.
    """
    if not is_builtin_exception(cls) or any(
        _is_written_in_python(cls, hook) for hook in _EXCEPTION_HOOKS
    ):
        return False
    if names.name_of(cls)[1] == "MaybeEncodingError":  # `Pool`'s own: keep its stock message.
        return False
    return (
        _is_written_in_python(cls, "__init__")
        or _is_written_in_python(cls, "__new__")
        or bool(layout.all_slots(cls))
    )


def _is_written_in_python(cls: type, name: str) -> bool:
    method = layout.class_dict(layout.defining_class(cls, name) or object).get(name)
    return type(method) in (FunctionType, staticmethod)


def exception_new_args(error: Any) -> tuple[Any, ...]:
    """Return the `new_args` for `make_exception`."""
    if isinstance(error, _EXCEPTION_GROUP):
        return error.message, list(error.exceptions)
    native: Any = layout.native_base(type(error))
    return () if is_builtin_exception(native) else tuple(native.__reduce__(error)[1])


def exception_fields(error: BaseException) -> NamedValues:
    """Return `args` first, and then what else the built-in base holds, such as `errno`."""
    fields = [("args", vars(BaseException)["args"].__get__(error))]
    for base in layout.native_base(type(error)).__mro__:
        for name, field in vars(base).items() if is_builtin_exception(base) else ():
            is_field = type(field) is MemberDescriptorType or name == "characters_written"
            if is_field and name not in _NOT_FIELDS:
                with contextlib.suppress(AttributeError):
                    fields.append((name, field.__get__(error)))
    # An OSError whose `filename` has been set, even to None, shows it in its message.
    return [pair for pair in fields if pair[1] is not None]


def make_exception(cls: type, new_args: tuple[Any, ...]) -> Any:
    """Return an exception for `fill_exception`, without running an `__init__` in Python."""
    error = make_empty(cls, *new_args)
    if not is_builtin_exception(cls):
        layout.native_base(cls).__init__(error, *new_args)  # type: ignore[misc]
    return error


def fill_exception(error: Any, state: tuple[NamedValues, NamedValues]) -> None:
    """Give an exception its fields and its attributes."""
    if type(error) is not Placeholder:
        native = layout.native_base(type(error))
        for name, value in state[0]:
            getattr(native, name).__set__(error, value)
        set_attributes(error, state[1])


def reduce_exception_for_message(error: BaseException) -> tuple[Any, ...]:
    """Return a `__reduce__` tuple that rebuilds an exception without calling its class."""
    cls, new_args = type(error), exception_new_args(error)
    fields, attributes = exception_fields(error), list(graph.attributes(error))
    if (
        _is_written_in_python(cls, "__setattr__")
        or layout.defining_class(cls, "args") is not BaseException
    ):
        return make_exception, (cls, new_args), (fields, attributes), None, None, fill_exception
    # This pickle mentions nothing of spawnsafe's: a `Connection` or `Manager` may lead to a program
    # that lacks spawnsafe.
    return layout.native_base(cls).__new__, (cls, *new_args), dict(fields + attributes)


@reducer(BaseException)
def _reduce_exception(error: BaseException, _attachments: object) -> Recipe:
    fields = [*exception_fields(error), *((name, getattr(error, name)) for name in _CHAIN_FIELDS)]
    made = ("an exception", make_exception, (type(error), exception_new_args(error)))
    return Recipe(attempt, made, [Call(fill_exception, error, (fields, []))])

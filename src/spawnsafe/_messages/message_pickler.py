"""Lets lambdas, closures and local classes be tasks, results and queue items.

This runs in any process that sends or receives a message. Whatever pickle can send by name goes by
name. Only code that a *peer*, the parent or a running child, may lack goes by value. Such code is
bound to the receiver's globals, as it is under fork.

A global that the code reads and a peer may lack is *delivered* with the code. The receiver keeps a
delivered value until the sender rebinds the name. A *stamp* sent with the value shows when it has.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import sys
import types
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .. import _state
from .._compat import layout, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._errors import NotCarriedError
from .._inspect import bytecode, graph, names
from .._inspect.ownership import MAIN_NAMES, is_user_module
from .._pickling import builtin_types as builtin_types  # Importing it fills `CODE_REDUCERS`.
from .._pickling import definitions, instances
from .._pickling.placeholder import Placeholder
from .._pickling.recipes import CODE_REDUCERS, Call, Recipe, find_for_class
from . import peers

_GlobalKey = tuple[int, str]  # The id of a module's dict, and a name in it.

# In a receiver: the stamp and the value of each delivered global.
_delivered: dict[_GlobalKey, tuple[object, object]] = _state.container({}, _state.AT_SNAPSHOT_END)
# In a sender: the last value that was sent for each global, and its stamp.
_sent: dict[_GlobalKey, tuple[object, bytes]]
_sent = _state.container({}, _state.AT_SNAPSHOT_END, _state.AT_EXIT)
# `_singletons` caches the ids of these objects, which must therefore never be freed and reused.
_singletons_kept_alive: list[object] = _state.container([])

# The limits of `_is_cheap_to_send`.
_CHEAP_PARTS, _CHEAP_BYTES = 200, 16_384
_CHEAP_TYPES = SCALARS.union(
    map(id, (dict, list, tuple, set, FunctionType, property, staticmethod, classmethod)),
    map(id, (types.GetSetDescriptorType, types.MemberDescriptorType)),
)


class _ByValue:
    """Kept as `pickler._by_value` once a message has code by value. It turns `_reduce_part` on."""

    def __init__(self) -> None:
        self.unregistered = definitions.UnregisteredModules()
        self.class_ids: set[int] = set()


def _mark_by_value(pickler: Any) -> _ByValue:
    state: _ByValue = vars(pickler).setdefault("_by_value", _ByValue())
    return state


def reducer_override(pickler: Any, obj: Any) -> Any:
    """Reduce what stock pickle would get wrong. This becomes a method of `ForkingPickler`."""
    kind = type(obj)
    if kind is FunctionType:  # This runs for every task, so the usual answer is remembered.
        name = (obj.__module__, obj.__qualname__)
        if name in peers.settled and getattr(sys.modules.get(name[0]), name[1], None) is obj:
            return NotImplemented
    if kind is FunctionType or kind is struct_access.LRU_CACHE:
        return NotImplemented if _goes_by_name(obj) else _reduce_function(pickler, obj)
    if issubclass(kind, type):
        has_reducer = kind is not type and kind in getattr(pickler, "dispatch_table", ())
        return NotImplemented if has_reducer or _goes_by_name(obj) else _reduce_class(pickler, obj)
    if kind is MethodType:
        named = getattr(obj.__self__, getattr(obj.__func__, "__name__", ""), None)
        return definitions.reduce_method(obj, None).reduced() if named is None else NotImplemented
    if issubclass(kind, BaseException) and kind not in getattr(pickler, "dispatch_table", ()):
        needs_help = instances.pickle_gets_exception_wrong(kind)
        return instances.reduce_exception_for_message(obj) if needs_help else NotImplemented
    return _reduce_part(pickler, obj) if "_by_value" in vars(pickler) else NotImplemented


def _goes_by_name(obj: Any) -> bool:
    """Whether the receiver will find a function or class by its name."""
    try:
        module, qualified = names.name_of(obj)
    except AttributeError:
        return True
    if names.look_up(module, qualified) is obj:
        return _may_rely_on(module, qualified.partition(".")[0], obj)
    return issubclass(type(obj), type) and layout.is_native(obj)  # A C type cannot go by value.


def _may_rely_on(module: str, name: str, value: object) -> bool:
    """Whether to leave a global out of a message, for the receiver to use its own.

    A global that was defined between two children's starts is sent for the older child's sake, but
    only if that is cheap and cannot fail: a message to the newer child must work, as under fork.
    """
    peers.note_use(module, name)
    if peers.has_name(module, name):
        peers.settled.add((module, name))
        return True
    return peers.newest_has_name(module, name) and not _is_cheap_to_send(value)


def _is_cheap_to_send(value: object) -> bool:
    """Whether a value consists of no more than a little code and plain data."""
    parts = [part for _, part in graph.breadth_first([value], lambda _: False, _CHEAP_PARTS)]
    size = 0
    for part in parts:
        kind = type(part)
        if id(kind) not in _CHEAP_TYPES and not issubclass(kind, (type, ModuleType)):
            return False
        size += len(part) if kind in (str, bytes) else 0
        if kind in (dict, list, tuple, set) and len(part) > _CHEAP_PARTS // 4:
            return False
    return len(parts) < _CHEAP_PARTS and size < _CHEAP_BYTES


def _reduce_function(pickler: Any, function: Any) -> Any:
    state = _mark_by_value(pickler)
    if type(function) is not FunctionType:  # An `lru_cache` wrapper.
        return _reduce_part(pickler, function)
    namespace = function.__globals__
    module = "__main__" if namespace is _main_globals() else names.registered_name(namespace)
    if module is None:
        return state.unregistered.reduce_function(function).reduced()
    bound = Call(_globals_for, module, function.__code__)
    wanted = sorted(bytecode.read_globals(function.__code__))
    if _newest_has_function(module, function):  # As under fork, it must see no later global there.
        wanted = [name for name in wanted if peers.newest_has_name(module, name)]
    deliveries = [
        Call(_deliver, bound, name, _sendable(namespace, name), _stamp(namespace, name))
        for name in wanted
        if name in namespace and not _may_rely_on(module, name, namespace[name])
    ]
    claimed = names.name_of(function)
    existing = Call(_find_existing, *claimed) if names.look_up(*claimed) is function else None
    return definitions.reduce_function(function, bound, deliveries, existing).reduced()


def _newest_has_function(module: str, function: FunctionType) -> bool:
    """Whether the child that started last has a function, as a global or in a global class."""
    qualified = function.__qualname__
    is_own_name = function.__name__ == function.__code__.co_name  # A wrapper borrows its name.
    is_global = is_own_name and "<" not in qualified
    return is_global and peers.newest_has_name(module, qualified.partition(".")[0])


def _sendable(namespace: dict[str, Any], name: str) -> object:
    """Return what to deliver for a global."""
    if "_ih" not in namespace:  # Only a notebook's globals have `_ih`, IPython's input history.
        return namespace[name]
    from .._notebook import ipython

    if (obstacle := ipython.obstacle_for_global(namespace, name)) is not None:
        return Call(Placeholder, obstacle)
    return ipython.value_to_send(namespace, name)


def _reduce_class(pickler: Any, cls: type) -> Any:
    if peers.has_class(cls) or (peers.newest_has_class(cls) and not _is_cheap_to_send(cls)):
        return _inherited_class, (definitions.token_of(cls), names.name_of(cls)[1])
    _mark_by_value(pickler).class_ids.add(id(cls))
    module, qualified = names.name_of(cls)
    alias = qualified if names.look_up(module, qualified) is cls else _alias(cls, module)
    existing = None if alias is None else Call(_find_existing, module, alias)
    return definitions.reduce_class(cls, existing).reduced()


def _alias(cls: type, module: str) -> str | None:
    """Return another name that a class has in its module, such as a misnamed namedtuple's."""
    for name, value in list(namespace_of(sys.modules.get(module)).items()):
        if value is cls:
            return name
        if issubclass(type(value), type) and names.name_of(value)[0] == module:
            for inner, member in layout.class_dict(value).items():
                if member is cls:
                    return f"{name}.{inner}"
    return None


def _reduce_part(pickler: Any, obj: Any) -> Any:
    """Reduce what functions and classes are made of."""
    cls = type(obj)
    if issubclass(cls, ModuleType):
        name = names.registered_name(namespace_of(obj))
        return NotImplemented if name is None else (names.load_module, (name,))
    if (reference := _library_singleton(obj)) is not None:
        return names.load_global, reference
    if id(cls) in pickler._by_value.class_ids and issubclass(cls, enum.Enum):
        return _reduce_member(obj)
    if (special := find_for_class(CODE_REDUCERS, cls)) is not None:
        recipe = special(obj, None)
    elif cls is functools.cached_property:  # Before 3.12 it holds a lock.
        return Recipe(cls, (obj.func,), [Call(setattr, obj, "attrname", obj.attrname)]).reduced()
    elif names.name_of(cls) == ("typing", "NewType"):
        recipe = Recipe(instances.make_empty, (cls,))
    else:
        return NotImplemented
    steps = instances.attribute_reader(cls)(obj) if recipe.attributes else []
    return recipe._replace(steps=[*steps, *recipe.steps]).reduced()


def _reduce_member(member: enum.Enum) -> Any:
    """Copy a member of an enum sent by value. Pickle would look it up in the unfilled class."""
    native: Any = layout.native_base(type(member))
    content = () if native is object else native.__getnewargs__(member)
    state = [pair for pair in graph.attributes(member) if type(pair[1]) is not type(member)]
    return _make_member, (type(member), content, state)


def _make_member(cls: Any, content: tuple[Any, ...], state: instances.NamedValues) -> object:
    if not definitions.is_unfilled(cls):  # The receiver had the class already.
        return cls(dict(state)["_value_"])
    member = instances.make_empty(cls, *content)
    instances.set_attributes(member, state)
    return member


def _library_singleton(obj: object) -> tuple[str, str] | None:
    """Return the module and name of an object like `dataclasses.MISSING`, which `is` compares."""
    module = names.name_of(type(obj))[0]
    if module in ("", "builtins") or is_user_module(module):
        return None
    return _singletons(module).get(id(obj))


@functools.cache
def _singletons(module: str) -> dict[int, tuple[str, str]]:
    namespace = namespace_of(sys.modules.get(module))
    pairs = [(k, v) for k, v in list(namespace.items()) if names.name_of(type(v))[0] == module]
    _singletons_kept_alive.append(pairs)
    return {id(value): (module, name) for name, value in pairs if not isinstance(value, type)}


def _stamp(namespace: dict[str, Any], name: str) -> object:
    """Return a global's stamp: equal in two messages only if it was not rebound between them."""
    value = namespace[name]
    if id(type(value)) in SCALARS:
        return value
    key = (id(namespace), name)
    if key not in _sent or _sent[key][0] is not value:
        _sent[key] = (value, os.urandom(12))
    return (_sent[key][1],)  # In a tuple, so that it equals no scalar's stamp.


def _main_globals() -> dict[str, Any]:
    """Return the globals of `__main__`'s functions: stock spawn gives the module only a copy."""
    namespace = namespace_of(sys.modules.get("__main__"))
    if namespace.get("__name__") == "__mp_main__":
        for value in list(namespace.values()):
            if type(value) is FunctionType and value.__globals__.get("__name__") == "__mp_main__":
                return value.__globals__
    return namespace


def _receivers_globals(module: str) -> dict[str, Any]:
    """In the receiver, return a module's globals, or an empty module's if it is not found."""
    if module in MAIN_NAMES:
        return _main_globals()
    with contextlib.suppress(ModuleNotFoundError):
        return names.load_namespace(module)
    return vars(sys.modules.setdefault(module, ModuleType(module)))


def _globals_for(module: str, code: CodeType) -> dict[str, Any]:
    peers.load_deferred.value(code)
    return _receivers_globals(module)


def _find_existing(module: str, qualified: str) -> object:
    """Return the receiver's own function or class of this name, which fork would use, or None."""
    namespace = _receivers_globals(module)
    definition = names.look_up(module, qualified)
    if type(definition) is Placeholder or not callable(definition):
        return None
    return None if _was_delivered(namespace, qualified.partition(".")[0]) else definition


def _was_delivered(namespace: dict[str, Any], name: str) -> bool:
    record = _delivered.get((id(namespace), name))
    return record is not None and record[1] is namespace.get(name)


def _deliver(namespace: dict[str, Any], name: str, value: object, stamp: object) -> None:
    """In the receiver, bind a delivered global, unless the receiver has bound the name itself."""
    key = (id(namespace), name)
    if name in namespace and type(namespace[name]) is not Placeholder:
        if not _was_delivered(namespace, name):
            return
        previous = _delivered[key][0]
        if type(previous) is type(stamp) and previous == stamp:
            return
    namespace[name] = value
    _delivered[key] = (stamp, value)


def _inherited_class(token: bytes, name: str) -> type:
    if definitions.class_with(token) is None:
        peers.load_deferred.value(None)
    cls = definitions.class_with(token)
    if cls is None:
        raise NotCarriedError(
            f"The class {name} is not known to the process that received it.\n"
            "  It is a local class, and the receiver did not inherit it from the sender.\n"
            "  Define it at the top level of a module."
        )
    return cls

"""Instances through their own pickling hooks, for those that cannot be copied as they are."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Sequence
from typing import Any

from .._cpython import layout, mp
from .._libraries.packages import FRAMEWORKS, package_of, recorded_late
from .._ownership import is_user_class, is_user_module, module_name_of
from . import graph, names
from .instances import make_blank, set_attributes
from .recipes import Call, Recipe, Refusal, attempt, attempt_step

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
    obj = make_blank(cls, *arguments)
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

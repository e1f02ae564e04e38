"""Finds, in a worker, its own counterparts of things that no plain name leads to."""

from __future__ import annotations

import _thread
import collections
import contextlib
import gc
import itertools
import operator
import sys
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat import interpreter, layout, struct_access
from .._compat.layout import is_address, module_name_of
from .._compat.records import NamedTuple
from .._inspect import names
from .._inspect.ownership import is_process_local, is_user_class, package_of
from .placeholder import Placeholder, load_failure
from .recipes import Call

if TYPE_CHECKING:
    from .._libraries.paths import Path


class SharedContainer(NamedTuple):
    """A library's dict, list or set that the program's data holds."""

    path: Path
    kind: type
    contents: Any  # A copy, if they are plain and the worker's own may differ. Otherwise None.

    def counterpart(self) -> object:
        """Return this process's container."""
        try:
            found: Any = library_object(self.path, self.kind.__name__)
        except Exception as error:
            if self.contents is not None:
                return self.contents
            return Placeholder(load_failure(f"a {self.kind.__name__} of {self.path[0]}'s", error))
        if self.contents is not None and found != self.contents:
            found.clear()
            (found.extend if self.kind is list else found.update)(self.contents)
        return found


def library_object(path: Path, kind: str) -> object:
    """Return the object at a path in a library, if it is of the kind that the parent has there."""
    from .._libraries import paths

    found = paths.follow(path)
    if names.name_of(type(found))[1] != kind:
        raise TypeError(f"a fresh import has {names.describe(type(found))} there")
    return found


def native_class(base: type, module: str, qualified: str) -> type:
    """Find a class written in C that its module does not offer, or that has been patched away."""
    with contextlib.suppress(ImportError):
        names.load_module(module)
    (found,) = (
        cls
        for cls in layout.subclasses(base)
        if names.name_of(cls) == (module, qualified) and layout.is_native(cls)
    )
    return found


def bind_builtin_method(owner: Any, name: str) -> object:
    """Return a built-in method, even if a subclass or the instance has shadowed it."""
    if not isinstance(owner, type):
        for base in type(owner).__mro__:
            if layout.is_native(base) and name in vars(base):
                return vars(base)[name].__get__(owner, type(owner))
    elif name != "__new__" and name not in dir(owner):
        return vars(type)[name].__get__(owner)
    return getattr(owner, name)


# SECTION: Tells the standard streams, of which a worker has its own, from those that must be carried.


relayed_streams: set[str] = _state.own(
    set()
)  # The streams for which workers get a pipe to a notebook's cell.


def standard_streams() -> dict[int, str]:
    """Map the standard streams to the names by which a worker finds its own."""
    found = {}
    for name in ("stdin", "stdout", "stderr"):
        original, current = getattr(sys, f"__{name}__"), getattr(sys, name)
        if not is_redirection(current):
            found[id(current)] = f"__{name}__"
        found[id(original)] = f"__{name}__"
        found[id(getattr(original, "buffer", None))] = f"__{name}__.buffer"
    found.pop(id(None), None)
    return found


def is_redirection(stream: object) -> bool:
    """Whether a stream is the program's doing, and not that of a notebook, IDE or test runner."""
    kind = type(stream)
    return is_user_class(kind) or module_name_of(kind) in ("_io", "codecs", "tempfile")


def library_stream_wrappers() -> dict[str, object]:
    """Return by name the output streams that a library, and no tool, has replaced."""
    homes = {name: module_name_of(type(getattr(sys, name))) for name in ("stdout", "stderr")}
    return {
        name: getattr(sys, name)
        for name, home in homes.items()
        if package_of(home)
        and not is_process_local(home)
        and not is_redirection(getattr(sys, name))
    }


# SECTION: Keeps `id(obj)` true of the copy, and a thread's ident of the worker's thread.
#
# Signals and event registries key their tables by the first. Django's connections check the second.


_HOLDERS = (dict, list, set, collections.deque)


def with_worker_thread_ident(value: object, name: object = None) -> object:
    """Return a stand-in for this thread's ident, for a place that `step_for` cannot change."""
    return Call(_thread.get_ident) if _is_ident(value, name) else value


def _is_ident(value: object, name: object) -> bool:
    """On Windows an ident is a small number, which only its name tells from any other."""
    if type(value) is not int or value != _thread.get_ident():
        return False
    return is_address(value) or (type(name) is str and "thread" in name.lower())


def id_translation_step(pickled: list[Any], elsewhere: Container[int]) -> Call | None:
    """Return the last step of a pickle in which some numbers are the ids of objects.

    `pickled` has all that went into it, and `elsewhere` the ids of the living objects that a worker
    has in another way.
    """
    numbers = set(interpreter.of_types(pickled, [int]))
    thread = _thread.get_ident()
    has_thread = thread in numbers
    numbers = set(filter(is_address, numbers)) if max(numbers, default=0) >> 32 else set()
    if not numbers and not has_thread:
        return None
    found = itertools.compress(pickled, map(numbers.__contains__, map(id, pickled)))
    targets = {id(obj): obj for obj in found if not issubclass(type(obj), int | float)}
    targets.update((at, struct_access.object_at(at)) for at in numbers if at in elsewhere)
    if not targets and not has_thread:
        return None
    kinds = dict(zip(map(id, map(type, pickled)), map(type, pickled), strict=True)).values()
    holders = interpreter.of_types(pickled, [kind for kind in kinds if issubclass(kind, _HOLDERS)])
    own = list(dict(zip(map(id, holders), holders, strict=True)).values())
    wanted = {*targets, *[thread] * (thread in numbers)}
    marked = {id(number) for number in interpreter.of_types(pickled, [int]) if number in wanted}
    tuples = interpreter.of_types(pickled, [tuple])
    while not marked.issuperset(found_in := set(map(id, _holding(tuples, marked)))):
        marked |= found_in
    affected = [obj for obj in _holding(own, marked) if id(obj) not in elsewhere]
    owners = [
        (obj, key)
        for obj in (own if has_thread and thread not in numbers else ())
        if type(obj) is dict and id(obj) not in elsewhere
        for key, value in obj.items()
        if _is_ident(value, key)
    ]
    old = [*map(str, targets), str(thread if thread in numbers else -1 << 64)]
    return Call(_translate, affected, old, list(targets.values()), owners)


def _holding(holders: list[Any], ids: set[int]) -> Iterator[Any]:
    """Yield those that directly hold one of some objects. C code does it all."""
    held = map(map, itertools.repeat(id), map(gc.get_referents, holders))
    return itertools.compress(holders, map(operator.not_, map(ids.isdisjoint, held)))


def _base_of(holder: object) -> Any:
    return layout.native_base(type(holder))


def _contents(holder: Any) -> tuple[Any, ...]:
    base = _base_of(holder)
    return tuple(base.items(holder) if issubclass(base, dict) else base.__iter__(holder))


def _has_any(value: Any, numbers: Container[int]) -> bool:
    if type(value) is tuple:
        return any(_has_any(part, numbers) for part in value)
    return type(value) is int and value in numbers


def _translate(
    holders: list[Any], old: list[str], targets: list[object], owners: list[tuple[Any, str]]
) -> None:
    """`old` has the parent's ids of the targets, and last its thread's ident."""
    new = dict(zip(map(int, old), [*map(id, targets), _thread.get_ident()], strict=True))
    for attributes, name in owners:
        attributes[name] = _thread.get_ident()

    def translated(value: Any) -> Any:
        if type(value) is tuple and _has_any(value, new):
            return tuple(map(translated, value))
        return new.get(value, value) if type(value) is int else value

    for holder in (holder for holder in holders if issubclass(type(holder), _HOLDERS)):
        base, contents = _base_of(holder), translated(_contents(holder))
        base.clear(holder)
        if issubclass(base, dict):
            for key, value in contents:
                base.__setitem__(holder, key, value)
        else:
            (set.update if base is set else base.extend)(holder, contents)

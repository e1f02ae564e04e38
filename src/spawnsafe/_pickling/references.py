"""Lets a snapshot refer to things of which a worker has its own, and that no import can name.

Those are: objects inside libraries, found by a *path* such as `lib.options["dirs"]`; the standard
streams; and numbers that are an object's `id()` or the thread's ident. Signal and event registries
key their tables by `id()`, and Django's database connections check the ident, so both kinds of
number are translated to the worker's.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import functools
import gc
import itertools
import operator
import sys
from collections.abc import Callable, Collection, Container, Iterator
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat import interpreter, layout, struct_access
from .._compat.layout import is_address, module_name_of
from .._inspect import graph, names
from .._inspect.ownership import is_process_local, is_user_class, package_of
from .placeholder import Placeholder, load_failure
from .recipes import Call, attempt, attempt_step

if TYPE_CHECKING:
    from .._libraries.paths import Path

_CONTAINERS = (dict, list, set, collections.deque)  # Those in which numbers are translated.
_REGION_BITS = 22  # Numbers that agree in all higher bits are of about the same size.
_NO_IDENT = -1 << 64  # Matches no number. Sent for an ident too small to tell from ordinary data.

# The names of the standard streams for which workers get a pipe to a notebook's cell.
relayed_streams: set[str] = _state.container(set())


def library_container(path: Path, kind: type, contents: Any) -> object:
    """Return the worker's counterpart of a library's dict, list or set, or else a substitute.

    `contents` is a copy of the items, if they are plain data and the worker's may differ.
    """
    try:
        container: Any = library_object(path, kind.__name__)
    except Exception as error:
        if contents is not None:
            return contents
        return Placeholder(load_failure(f"a {kind.__name__} of {path[0]}'s", error))
    if contents is not None and container != contents:
        container.clear()
        (container.extend if kind is list else container.update)(contents)
    return container


def library_object(path: Path, kind: str) -> object:
    """Return the object at a path in a library, whose type must have the name `kind`."""
    from .._libraries import paths

    obj = paths.follow(path)
    if names.name_of(type(obj))[1] != kind:
        raise TypeError(f"a fresh import has {names.describe(type(obj))} there")
    return obj


def native_class(base: type, module: str, qualified: str) -> type:
    """Find a class written in C that its module does not offer, or that has been patched away."""
    with contextlib.suppress(ImportError):
        names.load_module(module)
    natives = filter(layout.is_native, layout.subclasses(base))
    (cls,) = (cls for cls in natives if names.name_of(cls) == (module, qualified))
    return cls


def bind_builtin_method(owner: Any, name: str) -> object:
    """Return a built-in method, even if a subclass or the instance has shadowed it."""
    if not isinstance(owner, type):
        for base in type(owner).__mro__:
            if layout.is_native(base) and name in vars(base):
                return vars(base)[name].__get__(owner, type(owner))
    elif name != "__new__" and name not in dir(owner):
        return vars(type)[name].__get__(owner)
    return getattr(owner, name)


def standard_streams() -> dict[int, str]:
    """Map the ids of the standard streams to the names in `sys` of a worker's own."""
    by_id = {}
    for name in ("stdin", "stdout", "stderr"):
        original, current = getattr(sys, f"__{name}__"), getattr(sys, name)
        if not is_redirection(current):
            by_id[id(current)] = f"__{name}__"
        by_id[id(original)] = f"__{name}__"
        by_id[id(getattr(original, "buffer", None))] = f"__{name}__.buffer"
    by_id.pop(id(None), None)
    return by_id


def is_redirection(stream: object) -> bool:
    """Whether a stream is the program's doing, and not that of a notebook, IDE or test runner."""
    kind = type(stream)
    return is_user_class(kind) or module_name_of(kind) in ("_io", "codecs", "tempfile")


def library_stream_wrappers() -> dict[str, object]:
    """Return, by name, the output streams that a library has replaced, as colorama does."""
    wrappers = {}
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        module = module_name_of(type(stream))
        if package_of(module) and not is_process_local(module) and not is_redirection(stream):
            wrappers[name] = stream
    return wrappers


def with_worker_thread_ident(value: object, name: object = None) -> object:
    """Return `value`, or if it is this thread's ident, what loads as the worker thread's.

    This is for slots and tuple subclasses, which `id_translation_step` cannot change afterwards.
    """
    return Call(_thread.get_ident) if _is_ident(value, name) else value


def _is_ident(value: object, name: object) -> bool:
    if type(value) is not int or value != _thread.get_ident():
        return False
    # On Windows an ident is a small number, so it counts only under a name such as `_thread_id`.
    return is_address(value) or (type(name) is str and "thread" in name.lower())


def may_be_tool_sentinel(cls: type) -> bool:
    """Whether `ToolSentinels` must see a class's instances."""
    module = module_name_of(cls)
    is_tools = is_process_local(module) and not module.startswith("spawnsafe")
    return cls is object or (is_tools and layout.native_base(cls) is object)


class ToolSentinels:
    """Sends by name the empty objects among a test runner's or shell's globals.

    No baseline records those packages, so their objects are copied. But a copy of an object that is
    only compared by identity, such as a `pytest.StashKey`, would match nothing in the worker.
    """

    @functools.cached_property
    def _names(self) -> dict[int, tuple[str, str]]:
        modules = (name for name in list(sys.modules) if type(name) is str)
        return {
            id(value): (module, name)
            for module in modules
            if is_process_local(module) and not module.startswith("spawnsafe")
            for name, value in layout.namespace_of(sys.modules.get(module)).copy().items()
        }

    def by_name_or(self, reduce: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a reducer that leaves all other objects to `reduce`."""

        def reduce_sentinel(obj: object) -> Any:
            if next(graph.attributes(obj), None) is not None or id(obj) not in self._names:
                return reduce(obj)
            return attempt, (names.describe(type(obj)), names.load_global, self._names[id(obj)])

        return reduce_sentinel


def id_translation_step(
    pickled: interpreter.ObjectsByType, elsewhere: Container[int]
) -> Call | None:
    """Return the step that translates the ids and idents in a pickle, or None if it has none.

    `pickled` has every object that went into the pickle, and `elsewhere` the ids of the live
    objects that a worker gets in another way. `map` and `compress` keep the long loops in C.
    """
    integers = pickled.of([int])
    numbers, thread = set(integers), _thread.get_ident()
    has_thread = thread in numbers
    addresses = set(filter(is_address, numbers)) if max(numbers, default=0) >> 32 else set()
    if layout.HEAP_IS_LOW:
        addresses.update(n for n in numbers if n >= layout.LOWEST_ADDRESS and not n % layout.WORD)
    if not addresses and not has_thread:
        return None
    addressed = itertools.compress(pickled.all, map(addresses.__contains__, map(id, pickled.all)))
    targets = {id(obj): obj for obj in addressed if not issubclass(type(obj), int | float)}
    targets.update((at, struct_access.object_at(at)) for at in addresses if at in elsewhere)
    targets = {at: targets[at] for at in _without_chance_matches(targets, numbers)}
    if not targets and not has_thread:
        return None
    containers = _distinct(pickled.of(k for k in pickled.kinds if issubclass(k, _CONTAINERS)))
    wanted = {*targets, *addresses.intersection([thread])}
    # `marked` gets the ids of the int objects to translate, and of the tuples around them.
    marked = {id(number) for number in integers if number in wanted}
    tuples = pickled.of([tuple])
    while not marked.issuperset(outer_tuples := set(map(id, _holding(tuples, marked)))):
        marked |= outer_tuples
    affected = [obj for obj in _holding(containers, marked) if id(obj) not in elsewhere]
    small_idents = [
        (obj, key)
        for obj in (containers if has_thread and thread not in addresses else ())
        if type(obj) is dict and id(obj) not in elsewhere
        for key, value in obj.items()
        if _is_ident(value, key)
    ]
    old_numbers = [*map(str, targets), str(thread if thread in addresses else _NO_IDENT)]
    return Call(_translate, affected, old_numbers, list(targets.values()), small_idents)


def _without_chance_matches(matches: Collection[int], numbers: set[int]) -> list[int]:
    """Return the numbers that equal an id, less those among more data of about the same size.

    Of a million offsets or times that happen to span the heap, a few equal some object's id.
    """
    regions = collections.Counter(number >> _REGION_BITS for number in matches)
    for number in numbers.difference(matches) if matches else ():
        if number >> _REGION_BITS in regions and not is_address(number):
            regions[number >> _REGION_BITS] -= 1
    return [number for number in matches if regions[number >> _REGION_BITS] >= 0]


def _distinct(objects: list[Any]) -> list[Any]:
    return list(dict(zip(map(id, objects), objects, strict=True)).values())


def _holding(holders: list[Any], ids: set[int]) -> Iterator[Any]:
    """Yield the `holders` that refer directly to an object with one of these ids."""
    held = map(map, itertools.repeat(id), map(gc.get_referents, holders))
    return itertools.compress(holders, map(operator.not_, map(ids.isdisjoint, held)))


def _has_any(value: Any, numbers: Container[int]) -> bool:
    if type(value) is tuple:
        return any(_has_any(part, numbers) for part in value)
    return type(value) is int and value in numbers


def _translate(
    containers: list[Any], old: list[str], targets: list[object], idents: list[tuple[Any, str]]
) -> dict[int, int]:
    """In a worker, replace the parent's numbers in `containers`, and `idents`: (dict, key) pairs.

    `old` has the parent's ids of the `targets`, and last its thread's ident. Returns the new ids.
    """
    new = dict(zip(map(int, old), [*map(id, targets), _thread.get_ident()], strict=True))
    for attributes, name in idents:
        attributes[name] = _thread.get_ident()

    def translated(value: Any) -> Any:
        if type(value) is tuple and _has_any(value, new):
            return tuple(map(translated, value))
        return new.get(value, value) if type(value) is int else value

    def translate_in(obj: Any) -> None:
        base: Any = layout.native_base(type(obj))  # A subclass's methods must not run.
        is_dict = issubclass(base, dict)
        contents = translated(tuple(base.items(obj) if is_dict else base.__iter__(obj)))
        base.clear(obj)
        if is_dict:
            for key, value in contents:
                base.__setitem__(obj, key, value)
        else:
            (set.update if base is set else base.extend)(obj, contents)

    for obj in containers:
        if issubclass(type(obj), _CONTAINERS):
            attempt_step("a table of ids", translate_in, obj)
    return dict(zip(map(int, old), map(id, targets), strict=False))

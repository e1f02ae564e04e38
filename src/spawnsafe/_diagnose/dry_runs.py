"""Finds all that a pickler would refuse in an object, whereas pickling stops at the first error.

A dry run calls each object's reducer, writes nothing, and goes on to the objects in the answer:

    dry_run = StockDryRun()
    GraphWalk(dry_run.visitor_for).visit([obj])  # This fills `dry_run.refused`.

It serves `explain()`, `check`, and the errors for what cannot be sent or saved. It undoes what a
`__getstate__` does to its object, and calls no *hook* (a pickling method) that mentions a word like
`close`. A *group* is a list of instances of one class, which `GraphWalk` visits together.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import functools
import gc
import operator
import pickle
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, repeat
from typing import Any

from .._compat import layout, mp
from .._compat.layout import SCALARS, namespace_of
from .._inspect import bytecode, graph, names, sites
from .._pickling import instances
from .._pickling.placeholder import Obstacle, Placeholder, error_summary, obstacle_of
from .._pickling.recipes import SIZE_ESTIMATORS, Attachments, Call, SizeEstimate, find_for_class

Parts = Sequence[Any]

# Sets of the ids of types, as are `SCALARS` (numbers, strings and the like) and the next two.
_PLAIN_TYPES = graph.CONTAINERS | SCALARS
# With one of these as its base in C, an instance pickles as just what the collector sees in it.
_TRANSPARENT_BASES = _PLAIN_TYPES.union(
    map(id, (object, types.SimpleNamespace)),
    map(id, (collections.OrderedDict, collections.defaultdict, collections.deque)),
)
_MUTABLE = frozenset(map(id, (dict, list, set)))
_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__")
_DESTRUCTIVE = re.compile(r"(^|_)(close|shutdown|terminate|disconnect|unlink|kill|release)($|_)")
_SAMPLE = 100  # Instances reduced per group. If the rest hold only plain data, they fare alike.
_DEEPEST = 4  # Levels that are looked into, of plain data and of a reducer's answer.
_SPARE_CALLS, _CALLS_PER_INSTANCE = 1000, 4  # See `DryRun._calls_left`.
_PROTOCOL = 4

_ENDLESS = Obstacle(
    "Pickling it never ends: each __reduce__ or __getstate__ makes another object like it.",
    "Make that method return plain values.",
)
_BY_INHERITANCE = (
    "Give it to the worker as it starts (in args or initargs), or use a Manager's in its place."
)
_REBUILD = (
    "Create it in the worker, or give the class that holds it a __getstate__ and a __setstate__"
    " that drop it and make it again."
)
_THREADS = "Create it in the worker. To share one between processes, use multiprocessing's."
_GENERATOR = "Send a list of its items, or the function that makes it."
_WEAK = "Hold the object itself, or drop the reference in __getstate__."
_CONNECTION = "Keep what is needed to open it, and open it in the worker."
# By the start of the qualified name of the object's class, or of one of its bases.
_REMEDIES = {
    "builtins.generator": _GENERATOR,
    "builtins.async_generator": _GENERATOR,
    "builtins.coroutine": "Send the function and its arguments, and call it in the worker.",
    "builtins.module": "Import the module where it is used, and do not store it.",
    "builtins.dict_": "Wrap it in list().",
    "builtins.odict_": "Wrap it in list().",
    "builtins.mappingproxy": "Wrap it in dict().",
    "builtins.memoryview": "Wrap it in bytes().",
    "builtins.traceback": "Send the text that traceback.format_exc() gives.",
    "builtins.frame": "Send the values that are needed from it.",
    "_thread._local": "Create it in the worker, or make it a global of its module.",
    "_thread.": _THREADS,
    "_queue.": _THREADS,
    "_io.": "Keep the file's path, and open it in the worker.",
    "mmap.": "Keep the file's path, and map it in the worker.",
    "weakref.": _WEAK,
    "sqlite3.": _CONNECTION,
    "ssl.": _CONNECTION,
    "h5py.": _CONNECTION,
    "multiprocessing.pool.": "Keep the pool out of what its tasks hold, such as self.",
    "multiprocessing.": _BY_INHERITANCE,
    "multiprocess.": _BY_INHERITANCE,
}


class DryRun(abc.ABC):
    """Supplies a `GraphWalk` with visitors that act as one pickler would."""

    def __init__(self) -> None:
        self.refused: list[tuple[Any, Obstacle]] = []
        self.unchecked: list[Any] = []  # Objects whose hooks might have closed something.
        # Reducers may be called a few times for each instance that exists. More calls than that
        # mean that they keep making new instances, and that pickling would never end.
        self._calls_left = _SPARE_CALLS
        self._registered = instances.registered_reducers()

    @abc.abstractmethod
    def _parts(self, obj: Any) -> Parts:
        """Return what the pickler would go on to, and note a refusal."""

    @abc.abstractmethod
    def _note_refused_arrays(self, group: list[Any], estimate: SizeEstimate) -> None:
        """Note refusals among arrays or tensors, whose reducers would copy or move their memory."""

    def _visit_arrays(
        self, estimator: Callable[[list[Any]], SizeEstimate], group: list[Any]
    ) -> Parts:
        estimate = estimator(group)
        self._note_refused_arrays(group, estimate)
        return [(group[0], [type(group[0])]), *estimate.parts]

    def _is_plain(self, cls: type) -> bool:
        """Whether pickling goes on to just what an instance holds."""
        if id(cls) in self._registered or _python_hooks(cls, _PICKLING_HOOKS):
            return False
        if not issubclass(cls, tuple) and _python_hooks(cls, ("__getnewargs__",)):
            return False
        return id(layout.native_base(cls)) in _TRANSPARENT_BASES

    def visitor_for(self, cls: type) -> graph.Visitor:
        """Return how to find the parts of a class's instances."""
        if id(cls) in graph.CONTAINERS or cls is Call:
            return None
        if not layout.is_native(cls):  # Each instance holds a reference to its class.
            self._calls_left += _CALLS_PER_INSTANCE * sys.getrefcount(cls)
        # The first is our own, in a handle's recipe. Pickle writes the second with no reducer.
        if cls is Attachments or cls is pickle.PickleBuffer:
            return lambda _: ()
        if cls is Placeholder:
            return self._note_placeholders
        estimate = find_for_class(SIZE_ESTIMATORS, cls)
        if estimate is not None:
            return functools.partial(self._visit_arrays, estimate)
        if self._is_plain(cls):
            return None
        if cls is types.FunctionType:
            return self._visit_functions
        code = _python_hooks(cls, _PICKLING_HOOKS)
        if any(_DESTRUCTIVE.search(name) for hook in code for name in bytecode.names(hook)):
            return self._note_unchecked
        has_code = bool(code) or id(cls) in self._registered
        return functools.partial(
            self._visit, self._parts_without_side_effects if has_code else self._parts
        )

    def _note_placeholders(self, group: list[Any]) -> Parts:
        self.refused += ((obj, obstacle_of(obj)) for obj in group)
        return ()

    def _note_unchecked(self, group: list[Any]) -> Parts:
        self.unchecked += group
        return ()

    def _visit(self, parts: Callable[[Any], Parts], group: list[Any]) -> list[graph.Holding]:
        if not layout.is_native(type(group[0])):
            self._calls_left -= len(group)
        if self._calls_left < 0:
            self._calls_left = _SPARE_CALLS
            self.refused.append((group[0], _ENDLESS))
            return []
        before = len(self.refused)
        found = [(obj, parts(obj)) for obj in group[:_SAMPLE]]
        rest, refusals = group[_SAMPLE:], self.refused[before:]
        # If the whole sample passed, or all of it failed, take the same to hold for the rest.
        if rest and len(refusals) in (0, _SAMPLE) and _hold_plain_data(rest):
            self.refused += ((obj, refusals[0][1]) for obj in rest if refusals)
            return found
        return found + [(obj, parts(obj)) for obj in rest]

    def _visit_functions(self, group: list[Any]) -> list[graph.Holding]:
        """Reduce one closure of each `def` or lambda. The others differ only in what they hold."""
        found, refusals = [], {}
        for function in group:
            key = (id(function.__code__), function.__qualname__)
            if key not in refusals or "<" not in function.__qualname__:
                before = len(self.refused)
                found.append((function, self._parts(function)))
                refusals[key] = self.refused[before:]
            else:
                self.refused += [(function, obstacle) for _, obstacle in refusals[key]]
                held = gc.get_referents(*function.__closure__ or ())
                found.append((function, [*held, function.__defaults__, function.__kwdefaults__]))
        return found

    def _parts_without_side_effects(self, obj: Any) -> Parts:
        """Return `_parts(obj)`, and undo a `__getstate__` that deletes from `self.__dict__`."""
        descriptor = layout.dict_descriptor(type(obj))
        own_dict = {} if descriptor is None else descriptor.__get__(obj)
        attributes = list(graph.attributes(obj))
        containers = [own_dict, *(value for _, value in attributes if id(type(value)) in _MUTABLE)]
        saved = [(container, container.copy()) for container in containers]
        try:
            parts = self._parts(obj)
            changed = [container for container, before in saved if _differ(container, before)]
            return list(_with_copies(parts, changed)) if changed else parts
        finally:
            for container, before in saved:
                _put_back(container, before)
            if descriptor is not None and descriptor.__get__(obj) is not own_dict:
                descriptor.__set__(obj, own_dict)
            values = dict(attributes)
            for name, slot in layout.slots_by_name(type(obj)).items():
                with contextlib.suppress(AttributeError):
                    slot.__set__(obj, values[name]) if name in values else slot.__delete__(obj)


class StockDryRun(DryRun):
    """Acts as multiprocessing's pickler, with `override` as its `reducer_override`."""

    def __init__(
        self, override: Callable[[Any], Any] | None = None, *, keeps_states: bool = False
    ) -> None:
        super().__init__()
        self._override = override
        # By id, a copy of the state dict that each object's hooks have returned. Kept only with
        # `keeps_states`, for `check`.
        self.states: dict[int, Any] = {}
        self._keeps_states = keeps_states

    def _is_plain(self, cls: type) -> bool:
        return super()._is_plain(cls) and not _python_hooks(
            cls, ("__getattr__", "__getattribute__")
        )

    def _refuse(self, obj: object, error: BaseException) -> None:
        as_message = self._override is not None
        self.refused.append((obj, stock_obstacle(obj, error, as_message=as_message)))

    def _note_refused_arrays(self, group: list[Any], estimate: SizeEstimate) -> None:
        self.refused += estimate.refused

    def _parts(self, obj: Any) -> Parts:
        try:
            reduced = self._reduce(obj)
            state = reduced[2] if type(reduced) is tuple and len(reduced) > 2 else None
            if self._keeps_states and type(state) is dict:
                self.states[id(obj)] = state.copy()
            return parts_of(reduced)
        except (Exception, SystemExit) as error:
            self._refuse(obj, error)
        # What a lambda holds will be in the way too, once the lambda has been rewritten.
        return [part for _, part in graph.edges(obj)] if type(obj) is types.FunctionType else ()

    def _reduce(self, obj: Any) -> Any:
        """Follow `pickle.Pickler.save`. Return None for a handle, or for what goes by name."""
        cls: Any = type(obj)
        reduced = NotImplemented if self._override is None else self._override(obj)
        registered = self._registered.get(id(cls))
        if reduced is not NotImplemented:
            return reduced
        if mp.passes_a_handle(registered) if registered else mp.is_connection(cls):
            return None
        if self._override is None and names.name_of(cls)[0] == "multiprocessing.synchronize":
            return None  # Under spawn, a lock would come from the spawn context, and be picklable.
        if registered is None and (cls is types.FunctionType or issubclass(cls, type)):
            if not any(obj is type(one) for one in (None, NotImplemented, ...)):
                _check_name(obj, *names.name_of(obj))
            return None
        reduced = registered(obj) if registered else obj.__reduce_ex__(_PROTOCOL)
        if isinstance(reduced, str):
            module = getattr(obj, "__module__", None) or names.module_holding(obj, reduced)
            _check_name(obj, module, reduced)
        elif type(reduced) is not tuple or not callable(reduced[0]):
            raise TypeError("its __reduce__ returns neither a name nor a call")
        return reduced


def _check_name(obj: object, module: str, qualified: str) -> None:
    with contextlib.suppress(Exception):  # Whatever the lookup raises, pickle does not find it.
        if "<" not in qualified and names.load_global(module, qualified) is obj:
            return
    if obj is not NotImplemented and obj is not ...:
        raise _NotFoundByName(qualified)


def parts_of(reduced: Any) -> Parts:
    """Return the objects in what a reducer has answered."""
    if type(reduced) is not tuple:
        return ()
    filled: tuple[Any, ...] = (*reduced, None, None, None, None)
    function, arguments, state, items, pairs, setter = filled[:6]
    return [function, *arguments, state, setter, *(items or ()), *chain.from_iterable(pairs or ())]


def _python_hooks(cls: type, hook_names: tuple[str, ...]) -> list[types.CodeType]:
    """Return the code of the named methods, where a class has them in Python and not in C."""
    owners = ((layout.defining_class(cls, name), name) for name in hook_names)
    found = (layout.class_dict(owner)[name] for owner, name in owners if owner is not None)
    return [hook.__code__ for hook in found if type(hook) is types.FunctionType]


def _hold_plain_data(group: list[Any]) -> bool:
    """Whether some instances hold only scalars, in shallow containers. The loops are in C."""
    cls, level = type(group[0]), group
    for _ in range(_DEEPEST):
        level = gc.get_referents(*level)
        level = list(compress(level, map(operator.is_not, level, repeat(cls))))
        if not _PLAIN_TYPES.issuperset(map(id, map(type, level))):
            return False
    return not level and not issubclass(cls, type)


def _with_copies(parts: Parts, changed: list[Any], depth: int = _DEEPEST) -> Iterator[Any]:
    """Yield the parts, but copies of the `changed` containers, which are about to be put back."""
    for part in parts:
        if depth and (type(part) is tuple or type(part) is Call):
            yield from _with_copies(gc.get_referents(part), changed, depth - 1)
        else:
            yield part.copy() if any(part is container for container in changed) else part


def _differ(container: Any, before: Any) -> bool:
    def ids_in(obj: Any) -> list[int]:
        return list(map(id, [*obj, *obj.values()] if isinstance(obj, dict) else obj))

    return ids_in(container) != ids_in(before)


def _put_back(container: Any, before: Any) -> None:
    if _differ(container, before):
        container.clear()
        (container.extend if type(container) is list else container.update)(before)


class _NotFoundByName(Exception):
    """Pickle would send an object by a name that does not lead to it."""


def stock_obstacle(obj: Any, error: BaseException, *, as_message: bool) -> Obstacle:
    """Say why pickling an object has raised `error`, and what to change."""
    if isinstance(error, _NotFoundByName):
        return _obstacle_of_name(obj, error.args[0])
    site = sites.of_definition(obj)
    bases = [".".join(names.name_of(base)) for base in layout.class_field(type(obj), "__mro__")]
    remedies = (text for base in bases for key, text in _REMEDIES.items() if base.startswith(key))
    remedy = next(remedies, None)
    what = names.describe(type(obj)) + (f", made at {site}" if site else "")
    if remedy is None:
        return Obstacle(f"It is {what}, and pickling it raises {error_summary(error)}", _REBUILD)
    if as_message and bases[0].startswith(("_thread.", "_io.")):
        remedy += " A global, or one of the initargs, would reach the worker."
    return Obstacle(f"It is {what}, and pickle cannot send those.", remedy)


def _obstacle_of_name(obj: Any, qualified: str) -> Obstacle:
    is_class = issubclass(type(obj), type)
    kind, site = "class" if is_class else "function", sites.of_definition(obj)
    at = f", defined at {site}" if site else ""
    bind = "" if is_class else ", and bind what it captures with functools.partial"
    if qualified.endswith("<lambda>"):
        return Obstacle(
            f"It is a lambda{at}, and pickle sends functions by name.",
            f"Make it a def at the top level of a module{bind}.",
        )
    if "<locals>" in qualified:
        return Obstacle(
            f"It is the local {kind} {qualified}{at}, which another process cannot import.",
            f"Move it to the top level of its module{bind}.",
        )
    module = getattr(obj, "__module__", None)
    held = list(namespace_of(sys.modules.get(module or "")).items())
    alias = next((name for name, value in held if value is obj), None)
    if alias is not None:
        return Obstacle(
            f"It is a {kind} that calls itself {qualified}{at}, but its module has it as {alias}.",
            f"Give it the name {alias!r} where it is made.",
        )
    return Obstacle(
        f"It is the {kind} {qualified}{at}, but {module}.{qualified} is missing or something else.",
        "Define it once, at the top level of a module, and let no decorator or reload replace it.",
    )

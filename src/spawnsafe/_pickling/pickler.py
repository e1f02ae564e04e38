"""Chooses, in the parent, how each object of a snapshot travels. `__init__.py` lists the ways.

`Classifier` answers questions about an object by looking at it, and `SnapshotReducer` acts on the
answers. `_snapshot.capture` makes both. A *path* here is no file's: it leads from a library's
module to an object, as in `lib.options["dirs"]`, where a worker's own import has put that object's
*counterpart*. A *memo entry* is an object that the worker supplies, so pickle only refers to it.
"""

from __future__ import annotations

import _thread
import enum
import functools
import gc
import io
import itertools
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from .._compat import layout, memory_maps, mp, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._inspect import bytecode, graph, names, ownership
from .._libraries import baseline, makings, paths
from . import builtin_types, definitions, instances, recipes, references, stand_ins
from . import files as files  # Importing it registers its reducers.
from .placeholder import REAL_CLASS, Obstacle, Placeholder, class_name_of, obstacle_of
from .recipes import REDUCERS, Attachments, Call, Recipe, attempt, find_for_class

Reduce = Callable[[Any], Any]  # Takes an object, and returns the answer for `reducer_override`.

_LOOK_AHEAD = 256  # How many of an object's nearest parts the `Classifier` looks at.
_MOST_BY_OWN_HOOKS = 1000
_RAW_BASES = frozenset(map(id, (object, tuple, list, dict, defaultdict, SimpleNamespace)))
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
# The ids of the types whose instances never become placeholders themselves.
_ALWAYS_CARRIED = SCALARS | set(
    map(id, (dict, list, tuple, set, frozenset, bytearray, FunctionType, BuiltinFunctionType))
)


class Classifier:
    """Tells, for one snapshot, what a library owns and what would stay behind."""

    def __init__(self) -> None:
        self.stale: set[int] = set()  # The ids of libraries' objects whose changes stay behind.
        self.first_classes: dict[int, type] = {}  # By id: the old class, if `__class__` was set.
        self.unvouched: Container[str] = ()  # Compiled packages whose hooks may lose something.
        self.streams = references.standard_streams()
        self.registered = instances.registered_reducers()
        # By class id: a test of whether an instance stays behind, or the answer for all instances.
        self._refusal_checks: dict[int, Callable[[Any], bool] | bool] = {}
        self._paths: dict[int, paths.Path | None] = {}
        self._never_local: set[int] = set()  # The ids of the types that pass `_is_plain`.

    def path_of(self, obj: object) -> paths.Path | None:
        """Return where a fresh import keeps its counterpart of an object, or None."""
        if id(obj) not in baseline.holders:
            return None
        if id(obj) not in self._paths:
            self._paths[id(obj)] = paths.path_of(obj) if self._has_counterpart(obj) else None
        return self._paths[id(obj)]

    def _has_counterpart(self, obj: object) -> bool:
        """Whether an object in the baseline should go by reference to the worker's own."""
        links, kind = paths.links_to(obj), type(obj)
        is_nested_native = len(links) > 1 and layout.is_native(kind)
        if is_nested_native and baseline.is_value_type(kind) and not callable(obj):
            return self._is_unpicklable(obj)  # A copy of a dtype or a regular expression will do.
        return True

    def library_container(self, obj: Any) -> Call | None:
        """Return what loads as the worker's counterpart of a library's dict, list or set.

        Pickle asks no reducer about these types, so its `persistent_id` must ask this.
        """
        kind = type(obj)
        if not (kind is dict or kind is list or kind is set) or not (path := self.path_of(obj)):
            return None
        contents = obj.copy() if id(obj) in self.stale and graph.is_plain(obj) else None
        return Call(references.library_container, path, kind, contents)

    def goes_by_reference(self, obj: object) -> bool:
        """Whether an object goes by reference, so that what it holds stays behind."""
        return id(obj) in self.streams or obj is sys.modules or self.path_of(obj) is not None

    def has_library_name(self, obj: Any) -> bool:
        """Whether a function or class is a library's, and its own name leads to it."""
        module, qualified = names.name_of(obj)
        if ownership.is_user_module(module) or ownership.is_user_object(obj):
            return False
        if not issubclass(type(obj), type) and _is_newer_than_module(obj):
            return False
        return names.look_up(module, qualified) is obj

    def local_parts(self, obj: object, private_files: set[int]) -> list[object]:
        """Return some parts of an instance with pickling hooks that may belong to this process.

        Such hooks usually reopen files, which gives each worker its own position. So that a copy
        does the same, the files that `obj` reads are added to `private_files`.
        """
        kinds = _types_near(obj)
        if kinds is not None and kinds <= self._never_local:
            return []
        numbers: list[object] = [n for k, n in graph.attributes(obj) if _may_be_local(obj, k, n)]
        self._never_local.update([] if _handle_attributes(type(obj)) else [id(type(obj))])
        for _, part in graph.breadth_first(obj, self.is_boundary, _LOOK_AHEAD):
            if id(type(part)) not in SCALARS:
                if self.stays_behind(part) or names.name_of(type(part))[0] in ("socket", "ssl"):
                    return [part]
                self._never_local.update([id(type(part))] if self._is_plain(part) else [])
                if type(part) is io.FileIO and not part.closed and not part.writable():
                    private_files.add(id(part))
                sees_to_itself = layout.is_native(type(part)) or instances.has_hooks(type(part))
                if not (sees_to_itself or self.is_boundary(part)):
                    numbers += (n for k, n in graph.attributes(part) if _may_be_local(part, k, n))
        return numbers

    def _is_plain(self, part: object) -> bool:
        """Whether `local_parts` passes over every object of this one's type."""
        cls = type(part)
        if id(cls) in _ALWAYS_CARRIED or issubclass(cls, (type, ModuleType)):
            return True
        is_carried = cls is not io.FileIO and self._refusal_checks.get(id(cls)) is False
        return is_carried and not _handle_attributes(cls)

    def is_copied_raw(self, cls: type) -> bool:
        """Whether an instance goes as a raw copy, unless it has hooks and `local_parts`."""
        if id(cls) in self.registered or references.may_be_tool_sentinel(cls):
            return False
        return _allows_raw_copy(cls)

    def is_sent_as_value(self, cls: type) -> bool:
        """Whether a library's instances are immutable and always go by their hooks, as dates do."""
        is_unvouched = ownership.package_of(layout.module_name_of(cls)) in self.unvouched
        return not is_unvouched and id(cls) not in self.registered and _is_value_with_hooks(cls)

    def copied_among(self, objects: list[Any]) -> Iterable[Any]:
        """Return those that are no boundary, of instances of a class for which `is_copied_raw`."""
        elsewhere = (baseline.holders, makings.by_id, self.streams)
        if any(any(map(ids.__contains__, map(id, objects))) for ids in elsewhere if ids):
            return itertools.filterfalse(self.is_boundary, objects)
        return objects

    def holds_uncarried(self, obj: object) -> bool:
        """Guess whether an object, or one of its nearest parts, would become a placeholder."""

        def is_leaf(part: object) -> bool:
            # The check of a compiled type answers for its parts, such as a connection's statements.
            base = layout.native_base(type(part))
            has_check = find_for_class(recipes.REFUSAL_CHECKS, base) is not None
            return has_check or self.is_boundary(part)

        parts = graph.breadth_first([obj], is_leaf, _LOOK_AHEAD)
        return any(self.stays_behind(part) for _, part in parts)

    def is_boundary(self, obj: object) -> bool:
        """Whether a graph walk should stop at an object, because its parts are not sent."""
        kind = type(obj)
        if (
            issubclass(kind, (type, ModuleType))
            or kind is Placeholder
            or self.goes_by_reference(obj)
        ):
            return True
        if kind is FunctionType:
            return self.has_library_name(obj)
        if sent_parts_of(kind) is not None or id(obj) in makings.by_id:
            return True
        return self.stays_behind(obj) and not self._sends_python_part(obj)

    def _sends_python_part(self, obj: object) -> bool:
        return not find_for_class(REDUCERS, type(obj)) and stand_ins.has_python_part(obj)

    def stays_behind(self, obj: Any) -> bool:
        """Guess, without pickling it, whether an object would itself become a placeholder."""
        cls = type(obj)
        if cls is Placeholder:
            return True
        if id(cls) in _ALWAYS_CARRIED or issubclass(cls, (type, ModuleType)):
            return False
        if self.goes_by_reference(obj) or id(obj) in makings.by_id:
            return False
        if REAL_CLASS in layout.class_dict(cls):
            return stand_ins.lacks_compiled_part(obj)
        check = self._refusal_checks.get(id(cls))
        if check is None:
            check = find_for_class(recipes.REFUSAL_CHECKS, cls) or self._is_unpicklable(obj)
            if not check and _may_own_handle(cls):
                check = _owns_handle
            self._refusal_checks[id(cls)] = check
        return check if isinstance(check, bool) else bool(check(obj))

    def _is_unpicklable(self, obj: object) -> bool:
        cls = type(obj)
        if find_for_class(REDUCERS, cls) or id(cls) in self.registered:
            return False
        if id(layout.native_base(cls)) in instances.STATELESS:
            return False
        try:
            instances.reduce_by_hooks(obj, None)
        except Exception:
            return True
        return False


@layout.per_class
def sent_parts_of(cls: type) -> Callable[[Any], list[Any]] | None:
    """Return a class's entry in `recipes.SENT_PARTS`, if it has one."""
    return find_for_class(recipes.SENT_PARTS, cls) if recipes.SENT_PARTS else None


def _is_newer_than_module(obj: Any) -> bool:
    """Whether a library made a function or class after the import of the module that it names."""
    module, qualified = names.name_of(obj)
    if id(obj) in baseline.holders or (issubclass(type(obj), type) and "." in qualified):
        return False
    return id(namespace_of(sys.modules.get(module))) in baseline.module_names


def _types_near(obj: object) -> set[int] | None:
    """Return the ids of the types of an object and its nearest parts, other than libraries' own.

    This is several times quicker than `graph.breadth_first`. It gives None for parts that it cannot
    sum up: a closure, or a number that may be a pointer.
    """
    level, found, budget = [obj], {id(type(obj))}, _LOOK_AHEAD
    while level and budget > 0:
        parts, level = gc.get_referents(*level)[:budget], []
        budget -= len(parts)
        for part in parts:
            kind: Any = type(part)
            if id(kind) in SCALARS:
                if kind is int and part >= layout.LOWEST_ADDRESS and not part % layout.WORD:
                    return None
            elif kind is FunctionType:
                if part.__closure__:
                    return None
            elif not issubclass(kind, (type, ModuleType)) and id(part) not in baseline.holders:
                found.add(id(kind))
                base: Any = layout.native_base(kind) if issubclass(kind, _COLLECTIONS) else None
                if base is None or base.__len__(part) <= _LOOK_AHEAD:
                    level.append(part)
                else:  # `get_referents` would list all the items, however many.
                    items = dict.values(part) if issubclass(base, dict) else base.__iter__(part)
                    level.append(list(itertools.islice(items, budget)))
    return found


def _may_be_local(holder: object, name: str, value: object) -> bool:
    """Whether an attribute may be a pointer, a handle or a cached hash.

    A thread's ident is a pointer too, but it is translated. A pid means the same in a worker.
    """
    if type(value) is not int or value == _thread.get_ident():
        return False
    return name in _handle_attributes(type(holder)) or memory_maps.is_pointer(value)


@layout.per_class
def _handle_attributes(cls: type) -> frozenset[str]:
    """Return the attributes that a class has from `hash` or `os.open`, or gives to C to release."""
    found = set(_released_attributes(cls))
    for base in layout.class_field(cls, "__mro__"):
        for method in ownership.functions_in(layout.class_dict(base)):
            code = method.__code__
            if {"os", "open"} <= set(code.co_names):
                found |= bytecode.assigned_attributes(code)
            if "hash" in code.co_names and type(cls.__hash__) is FunctionType:
                hashed = bytecode.read_attributes(cls.__hash__.__code__)
                found |= bytecode.assigned_attributes(code) & hashed
    return frozenset(found)


@layout.per_class
def _released_attributes(cls: type) -> frozenset[str]:
    found: set[str] = set()
    for base in layout.class_field(cls, "__mro__"):
        own = {name: layout.class_dict(base).get(name) for name in ("close", "__exit__", "__del__")}
        for method in ownership.functions_in(own):
            used = (names.name_of(type(value))[0] for _, value in graph.named_globals(method))
            is_foreign = not {"ctypes", "_ctypes", "_cffi_backend", "cffi.api"}.isdisjoint(used)
            found |= bytecode.read_attributes(method.__code__) if is_foreign else set()
    return frozenset(found)


@layout.per_class
def _allows_raw_copy(cls: type) -> bool:
    if layout.defining_class(cls, "__del__") or REAL_CLASS in layout.class_dict(cls):
        return False
    if issubclass(cls, enum.Enum) or layout.module_name_of(cls).startswith("spawnsafe."):
        return False
    special, base = find_for_class(REDUCERS, cls), layout.native_base(cls)
    if id(base) not in _RAW_BASES or (special and special not in recipes.PLAIN_COPY_REDUCERS):
        return False
    if cls is base and base not in (defaultdict, SimpleNamespace):
        return False
    descriptor = layout.dict_descriptor(cls)
    is_hidden = descriptor is not None and type(descriptor) is not GetSetDescriptorType
    if (is_hidden and cls is not SimpleNamespace) or instances.prefers_hooks(cls):
        return False
    return not (_handle_attributes(cls) if instances.has_hooks(cls) else _may_own_handle(cls))


@layout.per_class
def _is_value_with_hooks(cls: type) -> bool:
    if ownership.is_user_class(cls) or find_for_class(REDUCERS, cls) or issubclass(cls, enum.Enum):
        return False
    if not baseline.is_value_type(cls) or layout.defining_class(cls, "__call__"):
        return False
    if layout.native_base(cls) is object:
        return not ownership.package_of(layout.module_name_of(cls)) and instances.prefers_hooks(cls)
    return not layout.all_slots(cls) and REAL_CLASS not in layout.class_dict(cls)


def _may_own_handle(cls: type) -> bool:
    """Whether a library's class, with no hooks or reducer, gives attributes to C to release."""
    if instances.has_hooks(cls) or not ownership.package_of(layout.module_name_of(cls)):
        return False
    if ownership.is_user_class(cls) or find_for_class(REDUCERS, cls):
        return False
    return bool(_released_attributes(cls))


def _owns_handle(obj: object) -> bool:
    """Whether such an attribute is an address, as a bare number or in one of ctypes' integers."""
    for name, value in graph.attributes(obj):
        is_ctypes = names.name_of(layout.native_base(type(value))) == ("_ctypes", "_SimpleCData")
        is_released = name in _released_attributes(type(obj))
        if is_released and memory_maps.is_pointer(value.value if is_ctypes else value):
            return True
    return False


def _refusing_handles(copy: Reduce, obj: object) -> Any:
    if _owns_handle(obj):
        raise TypeError("it holds an address in C")
    return copy(obj)


def _omits_any(reduced: object, obj: object, parts: list[object]) -> bool:
    """Whether an object's hooks may leave out one of some parts. Only numbers are looked for."""
    if any(type(part) is not int for part in parts):
        return True
    sent = graph.breadth_first(reduced, lambda part: part is obj, 4 * _LOOK_AHEAD)
    return not {part for _, part in sent if type(part) is int}.issuperset(parts)


class SnapshotReducer:
    """The `reducer_override` of one snapshot's pickler. It also lists what it has sent by value."""

    def __init__(self, attachments: Attachments, classifier: Classifier) -> None:
        self.attachments = attachments
        self.with_subclasses = False  # Whether to send each class's `__subclasses__()` with it.
        self.classes: list[type] = []  # Those sent by value.
        self.codes: list[CodeType] = []  # The code of the user's functions.
        self.kinds: list[type] = []  # The distinct types of the objects reduced so far.
        # By id: the objects of `unvouched` packages that go by hooks, with what the hooks gave.
        self.by_own_hooks: dict[int, tuple[Any, object]] = {}
        # By id: the `lru_cache` wrappers that go without some of their results, with those.
        self.emptied_caches: dict[int, tuple[Any, list[Any]]] = {}
        self.classifier = classifier
        self._after_fork = mp.after_fork_hooks()
        self._unregistered = definitions.UnregisteredModules()
        self._library_globals: dict[str, Call] = {}  # By module name.
        self._user_globals: set[int] = set()  # The ids of the user modules' dicts met so far.
        self._reducers: dict[int, Reduce] = {}  # By class id.
        self._streams = classifier.streams
        self._sentinels = references.ToolSentinels()

    def __call__(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is Call:
            return obj.function, obj.args
        if obj is attempt or obj is names.load_global:  # `_by_name` would recurse on these two.
            return NotImplemented
        try:
            if id(obj) in self._streams:
                return names.load_global, ("sys", self._streams[id(obj)])
            if id(obj) in baseline.holders and (reference := self._by_reference(obj)):
                return reference
            if id(obj) in makings.by_id and not ownership.is_definition(obj):
                from . import reopening

                return reopening.reduce_remade(
                    obj, makings.by_id[id(obj)], self.attachments
                ).reduced()
            reduce = self._reducers.get(id(kind))
            if reduce is None:
                reduce = self._choose_reducer(kind)
                if self.classifier.is_sent_as_value(kind):
                    reduce = instances.plain_hooks_reducer(kind, reduce)
                if references.may_be_tool_sentinel(kind):
                    reduce = self._sentinels.by_name_or(reduce)
                self._reducers[id(kind)] = reduce
                self.kinds.append(kind)
            try:
                return reduce(obj)
            except RuntimeError as error:
                if type(error) is not RuntimeError or len(sys._current_frames()) == 1:
                    raise
            return reduce(obj)  # Another thread may have changed a dict that the reducer read.
        except (RecursionError, MemoryError):
            raise
        except recipes.Refusal as refusal:
            return self._leave_behind(obj, refusal.obstacle, refusal.stops_start)
        except (Exception, SystemExit) as error:
            return self._leave_behind(obj, _obstacle_for_error(obj, error), False)

    def close(self) -> None:
        """Break the cycles, which would keep the program's objects until the next collection."""
        self._reducers.clear()
        vars(self.attachments).clear()

    def _leave_behind(self, obj: object, obstacle: Obstacle, stops_start: bool) -> tuple[Any, ...]:
        self.attachments.uncarried.append(recipes.Uncarried(obj, obstacle, stops_start))
        index = len(self.attachments.uncarried) - 1
        return recipes.ReceivedAttachments.uncarried, (self.attachments, index, class_name_of(obj))

    def _by_reference(self, obj: Any) -> tuple[Any, ...] | None:
        """Reduce a library's object to its path, or return None if it is to go another way."""
        if ownership.is_definition(obj) and self.classifier.has_library_name(obj):
            return None
        path = self.classifier.path_of(obj)
        if path is None:
            return None
        if path[3:] and issubclass(type(obj), enum.Flag):  # Made on first use, like `A | B`.
            return attempt, (paths.format_path(path), type(obj), (obj._value_,))
        kind = names.name_of(self.classifier.first_classes.get(id(obj), type(obj)))[1]
        recipe = Recipe(attempt, (paths.format_path(path), references.library_object, (path, kind)))
        if id(obj) in self.classifier.stale and self._is_argument_with_state(obj):
            step = Call(instances.set_attributes, obj, self._carried_attributes(obj))
            recipe = recipe._replace(steps=[step])
        return recipe.reduced()

    def _carried_attributes(self, obj: object) -> instances.NamedValues:
        holds_uncarried = self.classifier.holds_uncarried
        return [pair for pair in graph.attributes(obj) if not holds_uncarried(pair[1])]

    def _is_argument_with_state(self, obj: object) -> bool:
        """Whether an object is a process's argument whose attributes stock spawn would send."""
        cls = type(obj)
        is_plain = layout.native_base(cls) is object and not instances.names_its_constructor(cls)
        return is_plain and cls is not object and self.attachments.is_argument(obj)

    def _by_name(self, obj: Any) -> Any:
        module, qualified = names.name_of(obj)
        if module == "builtins" or module.startswith("spawnsafe."):
            return NotImplemented
        return attempt, (f"{module}.{qualified}", names.load_global, (module, qualified))

    def _choose_reducer(self, cls: type) -> Reduce:
        if cls is FunctionType:
            return self._reduce_function
        if cls is BuiltinFunctionType:
            return self._reduce_builtin
        if cls is Placeholder:
            return lambda obj: (Placeholder, (obstacle_of(obj), class_name_of(obj)))
        if issubclass(cls, type):
            return self._reduce_class
        if issubclass(cls, tuple) and layout.module_name_of(cls).startswith("spawnsafe."):
            return lambda obj: (cls, tuple(obj))  # A record of ours needs no search for hooks.
        if REAL_CLASS in layout.class_dict(cls):
            return self._reduce_stand_in
        special = find_for_class(REDUCERS, cls)
        if issubclass(cls, ModuleType) and special is None:
            return self._reduce_module
        if cls is struct_access.LRU_CACHE:
            return self._cache_reducer(cls)
        registered = self.classifier.registered.get(id(cls))
        is_user_class = ownership.is_user_class(cls)
        has_user_hooks = is_user_class and instances.has_hooks(cls)
        runs_user_code = has_user_hooks or ownership.is_user_object(registered)
        is_unvouched = ownership.package_of(layout.module_name_of(cls)) in self.classifier.unvouched

        def by_hooks(obj: object, missing: Sequence[tuple[str, Any]] = ()) -> Any:
            # Stock spawn would run the user's hooks once in each worker, so we must as well.
            self.attachments.loads_per_worker |= runs_user_code
            recipe = instances.reduce_by_hooks(obj, registered, missing)
            if is_unvouched and len(self.by_own_hooks) < _MOST_BY_OWN_HOOKS:
                given = [recipe.args[1:], *(step.args[1:] for step in recipe.steps)]
                self.by_own_hooks[id(obj)] = obj, given
            return recipe.reduced()

        if special is not None:
            copy = self._with_attributes(cls, lambda obj: special(obj, self.attachments))
            if special not in recipes.PLAIN_COPY_REDUCERS:
                return copy
        elif id(layout.native_base(cls)) in instances.STATELESS:
            copy = self._with_attributes(cls, instances.raw_reducer(cls))
        else:
            return self._hooks_or_python_part(by_hooks)
        if _may_own_handle(cls):
            copy = functools.partial(_refusing_handles, copy)
        if cls is OrderedDict and registered is None:  # Parsed JSON may have 100,000 of these.
            return lambda obj: copy(obj) if vars(obj) else (cls, (), None, None, iter(obj.items()))
        if registered is None and not instances.has_hooks(cls):
            return copy
        forced = instances.prefers_hooks(cls) or (registered is not None and not is_user_class)
        return self._copy_or_hooks(copy, by_hooks, forced)

    def _hooks_or_python_part(self, by_hooks: Reduce) -> Reduce:
        """Return the reducer for a class with a compiled base, whose hooks may refuse."""

        def reduce(obj: object) -> Any:
            try:
                return by_hooks(obj)
            except (RecursionError, MemoryError, recipes.Refusal):
                raise
            except Exception as error:
                if not stand_ins.has_python_part(obj):
                    raise
                obstacle = _obstacle_for_error(obj, error)
            # A rerun may still make the whole object.
            self.attachments.uncarried.append(recipes.Uncarried(obj, obstacle, False))
            self.attachments.notes.setdefault(stand_ins.NOTE, set()).add(id(obj))
            attributes = list(graph.attributes(obj))
            return stand_ins.reduce_without_compiled_part(obj, attributes).reduced()

        return reduce

    def _reduce_stand_in(self, obj: object) -> Any:
        """Reduce a stand-in or an unopened reader, which a worker sends on to its own workers."""
        if stand_ins.lacks_compiled_part(obj):
            attributes = list(graph.attributes(obj))
            return stand_ins.reduce_without_compiled_part(obj, attributes).reduced()
        from . import reopening

        return reopening.reduce_reader(obj, self.attachments).reduced()

    def _cache_reducer(self, cls: type) -> Reduce:
        """Return the reducer of `lru_cache` wrappers. Like functions, they may go by name."""
        is_named = self.classifier.has_library_name

        def reduce(cache: object) -> Recipe:
            recipe, dropped = builtin_types.reduce_cache(cache, self.classifier.holds_uncarried)
            if dropped:
                self.emptied_caches[id(cache)] = cache, dropped
            return recipe

        by_value = self._with_attributes(cls, reduce)
        return lambda obj: (
            self._by_name(obj) if hasattr(obj, "__qualname__") and is_named(obj) else by_value(obj)
        )

    def _with_attributes(self, cls: type, reduce: Reduce) -> Reduce:
        """Extend a reducer to send an object's attributes and `register_after_fork` hooks too."""
        attribute_steps, after_fork = instances.attribute_reader(cls), self._after_fork

        def extended(obj: object) -> Any:
            recipe = reduce(obj)
            if type(recipe) is not Recipe:  # `raw_reducer`'s fast path, which has the attributes.
                if id(obj) not in after_fork:
                    return recipe
                recipe = Recipe(*recipe[:2])
            if not recipe.attributes:
                return recipe.reduced()
            steps = [*attribute_steps(obj), *recipe.steps]
            steps += [Call(mp.add_after_fork_hook, obj, *h) for h in after_fork.get(id(obj), ())]
            return recipe._replace(steps=steps).reduced()

        return extended

    def _copy_or_hooks(self, copy: Reduce, by_hooks: Callable[..., Any], forced: bool) -> Reduce:
        """Return a reducer that uses an instance's hooks if `forced`, or if a copy would not do."""
        local_parts = self.classifier.local_parts

        def reduce(obj: object) -> Any:
            if local := [obj] if forced else local_parts(obj, self.attachments.private_files):
                try:
                    reduced = by_hooks(obj, [] if forced else self._unknown_to_hooks(obj))
                    # A number that the hooks would send as it is, is no reason to use them.
                    return reduced if _omits_any(reduced, obj, local) else copy(obj)
                except (RecursionError, MemoryError):
                    raise
                except Exception:  # The class refuses pickling, which fork never asks of it.
                    return copy(obj)
            return copy(obj)

        return reduce

    def _unknown_to_hooks(self, obj: object) -> instances.NamedValues:
        """Return what a library's inherited hooks may omit, as those of PIL's `GifImageFile` do."""
        if ownership.is_user_object(obj) or instances.has_own_hooks(type(obj)):
            return []
        # If every part can be carried, the hooks omit an attribute on purpose: a cached hash, say.
        return self._carried_attributes(obj) if self.classifier.holds_uncarried(obj) else []

    def _reduce_function(self, function: FunctionType) -> Any:
        namespace = function.__globals__
        is_users = id(namespace) in self._user_globals
        if not is_users and self.classifier.has_library_name(function):
            return self._by_name(function)
        if is_users or ownership.is_user_namespace(namespace):
            self.codes.append(function.__code__)
        module = None if is_users else names.registered_name(namespace)
        if is_users or ownership.is_user_module(module):  # A user module's dict is a memo entry.
            self._user_globals.add(id(namespace))
            return definitions.reduce_function(function, namespace).reduced()
        if module is None:
            return self._unregistered.reduce_function(function).reduced()
        if (special := recipes.special_callable_recipe(function)) is not None:
            return special.reduced()
        if module not in self._library_globals:
            self._library_globals[module] = Call(attempt, module, names.load_namespace, (module,))
        return definitions.reduce_function(function, self._library_globals[module]).reduced()

    def _reduce_builtin(self, function: Any) -> Any:
        owner = function.__self__
        if owner is not None and not issubclass(type(owner), ModuleType):
            module = function.__module__
            if type(module) is not str or names.look_up(module, function.__name__) is not function:
                if (special := recipes.special_callable_recipe(function)) is not None:
                    return special.reduced()
                bind = references.bind_builtin_method
                return attempt, ("a built-in method", bind, (owner, function.__name__))
        elif owner is None and "." in function.__qualname__:  # Static, like `str.maketrans`.
            return instances.reduce_by_hooks(function, None).reduced()
        module = function.__module__ or namespace_of(owner).get("__name__")
        if module not in sys.modules:
            module = names.module_holding(function, function.__name__)
        # Pickle would refuse a name that the parent has patched. The worker's is not patched yet.
        name = function.__name__
        return attempt, (f"the function {module}.{name}", names.load_global, (module, name))

    def _reduce_class(self, cls: type) -> Any:
        is_named = self.classifier.has_library_name(cls)
        if is_named and (layout.is_native(cls) or not _is_newer_than_module(cls)):
            return self._by_name(cls)
        for special in recipes.CLASS_REDUCERS:
            if (recipe := special(cls)) is not None:
                return recipe.reduced()
        if layout.is_native(cls):
            if cls in (type(None), type(NotImplemented), type(...)):
                return type, (cls(),)
            location = (cls.__base__, *names.name_of(cls))
            return attempt, (names.describe(cls), references.native_class, location)
        self.classes.append(cls)
        # A library made this class on demand. Use the worker's, if its library has made one too.
        existing = Call(attempt, "a class", names.load_global, names.name_of(cls))
        statement_of = find_for_class(recipes.CLASS_STATEMENTS, type(cls))
        statement = statement_of and statement_of(cls)
        recipe = definitions.reduce_class(cls, existing if is_named else None, statement)
        if self.with_subclasses:
            recipe = recipe._replace(steps=[*recipe.steps, layout.subclasses(cls)])
        return recipe.reduced()

    def _reduce_module(self, module: ModuleType) -> Any:
        namespace = namespace_of(module)
        name = names.registered_name(namespace)
        if name is not None:
            return attempt, (f"the module {name}", names.load_module, (name,))
        parent, _, child = str(namespace.get("__name__")).rpartition(".")
        if not ownership.is_user_module(parent) and names.look_up(parent, child) is module:
            return attempt, (f"the module {parent}.{child}", names.load_submodule, (parent, child))
        copy = self._unregistered.module_for(namespace)
        steps = [Call(definitions.update_module, copy, definitions.module_globals(namespace, bool))]
        if type(module) is not ModuleType:
            steps.append(Call(setattr, copy, "__class__", type(module)))
        return Recipe(recipes.identity, (copy,), steps).reduced()


def _obstacle_for_error(obj: object, error: BaseException) -> Obstacle:
    return Obstacle(
        f"It is {names.describe(type(obj))}, which cannot leave its process"
        f" ({type(error).__name__}: {error}).",
        "Create it in the worker, or give the class that holds it a __getstate__ and a"
        " __setstate__ that drop it and make it again.",
    )

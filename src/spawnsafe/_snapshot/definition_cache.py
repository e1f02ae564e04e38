"""Pickles, in the parent, the functions and classes of a large project once for many snapshots.

A definition is *self-contained* if all that it holds is plain Python objects, or goes by name. Its
globals do not count, since each snapshot fills those anew. Such definitions, with all their parts,
go in a pickle of their own, and a snapshot refers to each of those objects by its index. That
pickle is used for as long as a `Fingerprint` of the objects is unchanged. In a worker,
`cached_definitions` loads it.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import enum
import functools
import gc
import math
import operator
import os
import sys
import types
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import _state
from .._compat import layout, memory_maps
from .._compat.layout import SCALARS, namespace_of
from .._inspect import graph, names, ownership
from .._inspect.fingerprint import Fingerprint
from .._libraries import baseline
from .._pickling import definitions, instances, recipes, set_tables
from .._pickling.pickler import Classifier, SnapshotReducer
from .._pickling.recipes import Attachments, Call
from .._transport.payloads import PickleStream
from . import headers, library_state, worker_options
from .late_imports import Deferral
from .program import Program

_LEAST_DEFINITIONS = 200  # Among the globals. Fewer are quick to pickle each time.
_MOST_ITEMS = 4096  # A larger container or string is data, which snapshots have better ways for.
_CONTAINERS = (tuple, frozenset, list, set, dict)
# Types written in C whose whole state the garbage collector shows.
_TRANSPARENT = frozenset(
    map(id, (types.CellType, types.MappingProxyType, types.MethodType, functools.partial))
).union(map(id, (property, staticmethod, classmethod, types.GenericAlias, types.UnionType)))
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
# Instances of these modules' classes are parts of definitions, as a dataclass's `Field`s are.
_HELPER_MODULES = frozenset({"dataclasses", "enum", "functools", "types"})
_BY_NAME: list[Any] = []  # What `_Walk._parts` returns for an object that is not copied.

# By the frameworks that workers import late, whose definitions a cache leaves out.
_caches: dict[frozenset[str], DefinitionCache | None] = _state.container({}, _state.AT_EXIT)
_volatile: set[int] = _state.container(set())  # The ids of objects that have been seen to change.
_tried_with = _state.Value(0)  # The number of definitions when the caches were last emptied.
_is_wanted = _state.Value(False)  # A program that takes only one snapshot gains nothing.


class DefinitionCache:
    """A pickle of a list of `objects`, and what `capture` would have learned in making it."""

    def __init__(self, modules: dict[str, Any], objects: list[Any], classifier: Classifier) -> None:
        self.modules = modules
        self.indexes = {id(obj): index for index, obj in enumerate(objects)}
        known = library_state.sentinels()
        texts = [obj for obj in objects if type(obj) is str]
        constants = [known[key] for key in self.indexes if key in known]
        interned = [text for text in texts if id(text) not in known and text.isidentifier()]
        strings = [*interned, *(constant.value for constant in constants)]
        attachments = Attachments(concurrent=True)
        with contextlib.closing(SnapshotReducer(attachments, classifier)) as reducer:
            memo = headers.memo_entries(modules.values(), strings)
            stream = PickleStream(memo, reducer, deep=False)
            sets = (obj for obj in objects if issubclass(type(obj), set_tables.SETS))
            stream.dump(Call(operator.getitem, (objects, set_tables.step_for(sets)), 0))
            stream.forget()
            self.is_usable = not (attachments.count_resources() or attachments.blocks)
            self.is_usable &= not (attachments.uncarried or attachments.loads_per_worker)
        self.classes, self.codes, self.kinds = reducer.classes, reducer.codes, reducer.kinds
        self.pickled = b"".join(stream.chunks)
        self.header = headers.DefinitionsHeader(os.urandom(12), list(modules), interned, constants)
        namespaces = {id(namespace_of(module)) for module in modules.values()}
        self.fingerprint = Fingerprint(objects, namespaces)

    def fits(self, program: Program) -> bool:
        if any(program.modules.get(name) is not module for name, module in self.modules.items()):
            return False
        if self.fingerprint.is_unchanged():
            return True
        _volatile.update(map(id, self.fingerprint.changed_objects()))
        return False


def expect_snapshots() -> None:
    """Have the next call of `cache_for` make a cache, if the project is large."""
    _is_wanted.value = True


def cache_for(
    program: Program, classifier: Classifier, deferral: Deferral
) -> DefinitionCache | None:
    """Return a cache of the program's definitions as they are now, or None if none is worth it."""
    is_wanted, _is_wanted.value = _is_wanted.value, True
    modules = {
        name: module
        for name, module in program.modules.items()
        if name not in ownership.MAIN_NAMES and type(module) is ModuleType
    }
    size = sum(len(program.globals[name]) for name in modules)
    # With `__subclasses__`, each class goes with its subclasses, which no fingerprint shows.
    if not is_wanted or size < _LEAST_DEFINITIONS or "__subclasses__" in program.named:
        _caches.clear()
        return None
    if size > 1.25 * _tried_with.value:  # Much has been imported since.
        _caches.clear()
        _tried_with.value = size
    for key, cache in list(_caches.items()):
        if cache is not None and not cache.fits(program):
            del _caches[key]
    if deferral.frameworks not in _caches:
        _caches[deferral.frameworks] = _new_cache(program, modules, classifier, deferral)
    return _caches[deferral.frameworks]


def _new_cache(
    program: Program, modules: dict[str, Any], classifier: Classifier, deferral: Deferral
) -> DefinitionCache | None:
    roots = [
        value
        for module, name, value in program.definitions()
        if module in modules and name not in deferral.names
        if (module, name) not in worker_options.overrides
    ]
    if len(roots) < _LEAST_DEFINITIONS:
        return None
    objects = _Walk(modules, classifier).self_contained(roots)
    try:
        cache = DefinitionCache(modules, objects, classifier)
    except RecursionError:  # A snapshot has a pickler for deep graphs.
        return None
    return cache if cache.is_usable else None


class _Walk:
    """Finds the self-contained definitions that some roots lead to, and all of their parts."""

    def __init__(self, modules: dict[str, Any], classifier: Classifier) -> None:
        self._classifier = classifier
        self._given = set(map(id, (*modules.values(), *map(namespace_of, modules.values()))))

    def self_contained(self, roots: list[Any]) -> list[Any]:
        met = {id(root): root for root in roots}
        copied: dict[int, list[Any]] = {}  # By id, the parts of each object that would be copied.
        holders: dict[int, list[int]] = collections.defaultdict(list)
        unfit = []
        pending = list(met.values())
        for obj in pending:
            parts = self._parts(obj)
            if parts is None or id(obj) in _volatile:
                unfit.append(id(obj))
            if parts is not None and parts is not _BY_NAME:
                copied[id(obj)] = parts
            for part in parts or ():
                holders[id(part)].append(id(obj))
                if id(part) not in met:
                    met[id(part)] = part
                    pending.append(part)
        for key in unfit:  # What holds an unfit object is unfit too.
            copied.pop(key, None)
            unfit += holders.pop(key, ())
        wanted = [key for key in copied if ownership.is_definition(met[key])]
        found = set(wanted)
        for key in wanted:
            new = {id(part) for part in copied[key] if id(part) in copied} - found
            found |= new
            wanted += new
        return list(map(met.__getitem__, wanted))

    def _parts(self, obj: Any) -> list[Any] | None:
        """Return what is pickled with an object, `_BY_NAME`, or None if it cannot be cached."""
        kind = type(obj)
        if kind is str or kind is bytes:
            return [] if len(obj) <= _MOST_ITEMS else None
        if kind is float and not math.isfinite(obj):  # It must keep its identity, as `np.nan` does.
            return []
        if id(kind) in SCALARS:  # A snapshot translates ids, and the thread's ident.
            is_local = memory_maps.may_be_id(obj) or (kind is int and obj == _thread.get_ident())
            return None if is_local else _BY_NAME
        if id(obj) in self._given or obj is ... or obj is NotImplemented or kind is CodeType:
            return _BY_NAME
        if any(kind is container for container in _CONTAINERS):
            is_librarys = id(obj) in baseline.holders and kind not in (tuple, frozenset)
            if is_librarys or len(obj) > _MOST_ITEMS:
                return None
            return [*obj, *obj.values()] if kind is dict else list(obj)
        if id(obj) in self._classifier.streams:
            return None
        if issubclass(kind, ModuleType):
            name = names.registered_name(namespace_of(obj))
            return None if name is None or ownership.is_user_module(name) else _BY_NAME
        if kind is FunctionType:
            return self._parts_of_function(obj)
        if issubclass(kind, type):
            return self._parts_of_class(obj)
        if self._classifier.goes_by_reference(obj) or any(kind is k for k in _DESCRIPTORS):
            return _BY_NAME
        if kind is types.BuiltinFunctionType:
            return _BY_NAME if obj.__self__ is None or namespace_of(obj.__self__) else None
        return self._parts_of_instance(obj)

    def _parts_of_function(self, function: Any) -> list[Any] | None:
        if id(function.__globals__) not in self._given:
            if self._classifier.has_library_name(function):
                return _BY_NAME
            if self._classifier.goes_by_reference(function):
                return _BY_NAME
            module = names.registered_name(function.__globals__)
            if module is None or ownership.is_user_module(module):
                return None
            if recipes.special_callable_recipe(function) is not None:
                return None
        fields = definitions.fields_of(function)
        parts = [v for k, v in fields.items() if type(v) is not str and v is not None]
        own = set(map(id, function.__closure__ or ()))
        for cell in definitions.closure_of(function) or ():
            parts += [cell] if id(cell) in own else cell.cell_contents.values()
        return parts

    def _parts_of_class(self, cls: type) -> list[Any] | None:
        if not ownership.is_user_class(cls):
            is_named = id(cls) in baseline.holders and self._classifier.has_library_name(cls)
            return _BY_NAME if is_named or layout.is_native(cls) else None
        members = layout.class_dict(cls).items()
        parts = [value for name, value in members if not definitions.is_remade(cls, name, value)]
        parts += (type(cls), *layout.class_field(cls, "__bases__"), *layout.virtual_subclasses(cls))
        # A worker disables `__del__` as it unloads. A compiled metaclass may keep state in C.
        is_odd = layout.defining_class(cls, "__del__") or layout.native_base(type(cls)) is not type
        return [*parts, _UNFIT] if is_odd or layout.is_native(cls) else parts

    def _parts_of_instance(self, obj: Any) -> list[Any] | None:
        cls = type(obj)
        module = layout.module_name_of(cls)
        if module == "typing":  # Such as `Optional[int]`, which is made again from its arguments.
            return list(_expanded(gc.get_referents(obj)))
        if id(cls) in _TRANSPARENT:
            return [*gc.get_referents(obj), *(value for _, value in graph.attributes(obj))]
        is_known = cls is object or module in _HELPER_MODULES or ownership.is_user_class(cls)
        is_member = issubclass(cls, enum.Enum) and id(layout.native_base(cls)) in _ENUM_BASES
        if not is_known or instances.has_hooks(cls) or id(cls) in self._classifier.registered:
            return None
        if not is_member:
            # The user's `__hash__` would run before the globals that it needs have been loaded.
            is_hashed = layout.class_dict(layout.defining_class(cls, "__hash__") or object)
            if type(is_hashed["__hash__"]) is FunctionType or not instances.is_copied_plainly(cls):
                return None
            if sys.modules["weakref"].getweakrefcount(obj):  # `register_after_fork` has one.
                return None
        descriptor = layout.dict_descriptor(cls)
        state = [] if descriptor is None else [descriptor.__get__(obj)]
        return [cls, *state, *(value for _, value in graph.attributes(obj))]


_UNFIT = bytearray()  # A part that makes its holder unfit, while the walk goes on to the others.
_ENUM_BASES = frozenset(map(id, (object, int, str)))


def _expanded(parts: list[Any]) -> Iterable[Any]:
    for part in parts:
        yield from part.values() if type(part) is dict else [part]

"""Decides which of the user's globals stay behind, in the parent, at each snapshot.

Fork gives a worker every global for free, but a snapshot pays for each. So `capture` prunes a
global if it is *heavy* (large) or holds a *channel* (one end of a pipe or socket), and no code that
the worker may run *names* (mentions) it. `Reach` finds what that code names. In a worker, a pruned
global is a placeholder.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import mmap
import operator
import sys
from collections import OrderedDict
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, Literal

from .._compat import interpreter, layout, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._diagnose.sizes import own_size
from .._inspect import bytecode, graph, names
from .._inspect.ownership import functions_in, is_definition, is_user_class, is_user_namespace
from .._inspect.source_files import source_of
from .._libraries import baseline, makings
from .._pickling import files, instances
from .._pickling.pickler import Classifier, sent_parts_of
from .._pickling.placeholder import Obstacle
from . import worker_options
from .headers import path_of_global
from .program import Program

_HEAVY_BYTES, _HEAVY_PARTS = 256 * 1024, 12_000  # A global that reaches either is heavy.
_FEW_ITEMS = 1000
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
# Classes, by the last part of their module's name, so that `multiprocess`'s copies match too.
_CHANNELS = {("connection", "_ConnectionBase"), ("_socket", "socket")}
_QUEUES = {("queues", "Queue"), ("queues", "SimpleQueue"), ("managers", "BaseProxy")}
# For an instance that arrives in a snapshot, these methods have already run, in the parent.
_NOT_RUN_IN_WORKER = {"__init__", "__getstate__", "__reduce__", "__reduce_ex__"}


class Reach:
    """What a worker can get at: objects lead to their code, and that code's names to more objects.

    A name stands for the globals so named in all the user's modules, since `config.TABLE` and
    `TABLE` look alike in `co_names`.
    """

    def __init__(self, program: Program, classifier: Classifier, wanted: Iterable[str]) -> None:
        self._wanted: set[str] = set()
        self._objects: set[int] = set()
        self._code: list[CodeType] = []
        # Long collections, whose items are looked at only if an answer may depend on them.
        self._postponed: list[object] | None = []
        self._whole_modules: set[str] = set()  # Modules that are read by computed names.
        self._program = program
        self._classifier = classifier
        self._pending: list[object] = []  # Objects that are yet to be handed to the walk.
        self._kept_alive: list[list[object]] = []  # So that the ids in `objects` stay theirs.
        self._module_names = {id(namespace_of(m)): name for name, m in program.modules.items()}
        self._values_by_name: dict[str, list[object]] = {}
        for namespace in program.globals.values():
            for name, value in namespace.items():
                self._values_by_name.setdefault(name, []).append(value)
        self._want(wanted)

    def wants(self, module: str, name: str) -> bool:
        """Whether reachable code may read a global."""
        if name not in self._wanted and module not in self._whole_modules:
            self._finish()
        return name in self._wanted or module in self._whole_modules

    @property
    def wanted(self) -> set[str]:
        """The names that reachable code mentions."""
        return self._finish()._wanted

    @property
    def objects(self) -> set[int]:
        """The ids of the reachable objects that the collector tracks."""
        return self._finish()._objects

    @property
    def code(self) -> list[CodeType]:
        return self._finish()._code

    def _finish(self) -> Reach:
        postponed, self._postponed = self._postponed, None
        if postponed:
            self.add_objects(gc.get_referents(*postponed))
        return self

    def kinds(self) -> list[type]:
        """Return the types of the `objects`."""
        return [type(group[0]) for group in self._finish()._kept_alive if group]

    def readable_parts(self, root: object, budget: int) -> set[int]:
        """Return the ids of an object's parts, less those behind attributes that nothing reads.

        For `self.net = net` in a dataset's `__init__`, the network is left out unless other code
        that the worker may run names `net`. That includes the methods of a library's base class.
        The network is also left out if the dataset's `__getstate__` or `__reduce__` drops it.
        """
        by_class: dict[int, frozenset[str] | None] = {}

        def edges(obj: object, _budget: int) -> Iterable[graph.Edge]:
            if id(type(obj)) not in by_class:
                by_class[id(type(obj))] = self._readable_attributes(type(obj))
            read = by_class[id(type(obj))]
            for (form, name), part in graph.edges(obj):
                if read is None or form != graph.ATTRIBUTE or name in read:
                    yield (form, name), part

        parts = graph.walk(graph.unnamed(root), edges, is_definition, budget)
        pickled = graph.walk(graph.unnamed(root), _pickled_edges, is_definition, budget)
        return {id(part) for _, _, part in parts} & {id(part) for _, _, part in pickled}

    def _readable_attributes(self, cls: type) -> frozenset[str] | None:
        """Return the names that worker code may read on a class's instances, or None for any."""
        if not is_user_class(cls):
            return None
        own = [code for code in self.code if code.co_name not in _NOT_RUN_IN_WORKER]
        if any(bytecode.may_look_up_attributes(bytecode.names(code)) for code in own):
            return None
        return names_in_library_bases(cls).union(*map(bytecode.mentions, own))

    def add_objects(self, objects: Iterable[object]) -> None:
        """Add some objects, and all that they and the pending objects lead to."""
        # The walk is not kept on `self`, since that cycle would outlive `Pruner.forget_reach`. An
        # object that the collector does not track, such as a tuple of strings, leads to no code.
        walk = graph.GraphWalk(self._visitor_for, only=gc.is_tracked)
        walk.seen = self._objects
        roots, self._pending = [*self._pending, *objects], []
        walk.visit(roots, lambda _, group: self._kept_alive.append(group))

    def _visitor_for(self, cls: type) -> graph.Visitor:
        if id(cls) in graph.CONTAINERS or cls is OrderedDict:
            return None if self._postponed is None else self._visit_containers
        return self._visit

    def _visit_containers(self, group: list[Any]) -> list[graph.Holding]:
        is_long = list(map(_FEW_ITEMS.__lt__, map(len, group)))
        if self._postponed is not None and any(is_long):
            self._postponed += itertools.compress(group, is_long)
            group = list(itertools.compress(group, map(operator.not_, is_long)))
        return [(group, gc.get_referents(*group))]

    def _visit(self, group: list[Any]) -> list[graph.Holding]:
        kind = type(group[0])
        if len(group) > 1 and self._classifier.is_copied_raw(kind) and sent_parts_of(kind) is None:
            entered = self._classifier.copied_among(group)  # `_enter` would say the same, slowly.
        else:
            entered = filter(self._enter, group)
        referents = gc.get_referents(*entered)
        parts, self._pending = self._pending + referents, []
        return [(group, parts)]  # No routes are asked for, so the group can stand as holder.

    def add_tasks(self, *, likely_only: bool) -> None:
        """Add the code that could be sent to a worker later.

        A running function, such as `main`, has started the workers, and is taken not to be their
        task unless it names itself. `likely_only` also skips functions that are called but never
        passed.
        """
        program = self._program
        passed = self._names_passed_around() if likely_only else None
        running = set(map(id, program.running))
        defined = set()
        for _, name, value in program.definitions():
            is_function = type(value) is FunctionType
            defined.add(value.__name__)
            is_running = is_function and id(value.__code__) in running
            is_running = is_running and name not in bytecode.read_globals(value.__code__)
            if not is_function or (not is_running and (passed is None or name in passed)):
                self._pending.append(value)
            else:
                self._add_nested(value.__code__, value.__globals__)
        for module, namespace in program.globals.items():
            for name, value in namespace.items():
                may_be_task = callable(value) and (passed is None or name in passed)
                if may_be_task and not is_definition(value):
                    # A wrapper such as `lru_cache`'s holds its code. Any other callable is pickled
                    # with its task, so only its class needs the worker's globals.
                    self._pending.append(value if hasattr(type(value), "__get__") else type(value))
            top_level = source_of(namespace).code
            if top_level is not None and module in program.top_level_at:
                self._add_nested(top_level, namespace_of(program.modules[module]), defined)
        for code in program.running:
            self._add_nested(code, namespace_of(program.modules.get("__main__")), defined)
        self.add_objects(())

    def _names_passed_around(self) -> frozenset[str] | None:
        """Return the names that are used as values, like `f` in `map(f, x)`, or None for all."""
        program = self._program
        sources = [source_of(namespace) for namespace in program.globals.values()]
        has_source = all(source.tree is not None or source.path is None for source in sources)
        has_source &= source_of(program.globals.get("__main__", {})).tree is not None
        if not has_source or bytecode.may_look_up_functions(program.named):
            return None
        return frozenset().union(*(source.passed_around for source in sources))

    def _add_nested(
        self, code: CodeType, namespace: dict[str, Any], defined: Iterable[str] = ()
    ) -> None:
        """Add the functions and lambdas nested in some code, but not that code itself."""
        for child in bytecode.children(code):
            name = child.co_name
            if name in _COMPREHENSIONS:
                self._add_nested(child, namespace)
            elif code.co_name != "<module>" or name == "<lambda>" or name not in defined:
                self._add_code(child, namespace)

    def _enter(self, obj: Any) -> bool:
        """Add an object's code, and return whether to follow all that the collector sees in it."""
        kind = type(obj)
        if kind is FunctionType:
            # Globals with no `__spec__` are no module's, as after `exec`, and travel by value too.
            if is_user_namespace(obj.__globals__) or "__spec__" not in obj.__globals__:
                self._add_code(obj.__code__, obj.__globals__)
            self._pending += (part for _, part in graph.edges(obj))
        elif issubclass(kind, type):
            if is_user_class(obj):
                self._pending += (*layout.class_dict(obj).values(), *obj.__mro__, kind)
        elif issubclass(kind, ModuleType):
            self._keep_whole(namespace_of(obj))
        elif kind is GeneratorType:
            if obj.gi_frame is not None and not struct_access.is_unfinished_generator(obj):
                self._add_code(obj.gi_code, obj.gi_frame.f_globals)
                self._pending += obj.gi_frame.f_locals.values()
        elif (sent_parts := sent_parts_of(kind)) is not None:
            self._pending += sent_parts(obj)
        elif kind is not FrameType:
            return not self._classifier.is_boundary(obj)
        return False

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self._code.append(code)
        named = bytecode.names(code)
        if bytecode.may_read_any_global(code):
            self._keep_whole(namespace)
        if bytecode.may_look_up_modules(named):
            for module in self._program.modules.values():
                self._keep_whole(namespace_of(module))
        elif bytecode.may_look_up_attributes(named):
            for name in named:
                for value in (*self._values_by_name.get(name, ()), self._program.names.get(name)):
                    self._keep_whole(namespace_of(value))
        if id(namespace) not in self._module_names:
            self._pending += (namespace[name] for name in named if name in namespace)
        self._want(bytecode.mentions(code))

    def _want(self, names: Iterable[str]) -> None:
        for name in set(names) - self._wanted:
            self._wanted.add(name)
            for value in self._values_by_name.get(name, ()):
                if type(value) is str:  # A query or a format string may name further globals.
                    self._want(bytecode.identifiers(value))
                elif not issubclass(type(value), ModuleType):
                    self._pending.append(value)

    def _keep_whole(self, namespace: dict[str, Any]) -> None:
        """Want every global in `namespace`, if it is a user module's."""
        module = self._module_names.get(id(namespace))
        if module is not None and module not in self._whole_modules:
            self._whole_modules.add(module)
            for name, value in self._program.globals[module].items():
                if not name.startswith("__") and not namespace_of(value):
                    self._pending.append(value)


@layout.per_class
def names_in_library_bases(cls: type) -> frozenset[str]:
    """Return the names that are mentioned by the methods which a class inherits from libraries."""
    bases = (base for base in layout.class_field(cls, "__mro__") if not is_user_class(base))
    inherited = (f.__code__ for base in bases for f in functions_in(layout.class_dict(base)))
    return frozenset().union(*map(bytecode.mentions, inherited))


def _pickled_edges(obj: object, _budget: int) -> Iterable[graph.Edge]:
    """Return what pickle would send of an object. Only the user's pickling hooks are called."""
    if is_user_class(type(obj)) and instances.has_hooks(type(obj)):
        with contextlib.suppress(Exception):  # If pickle refuses it, the snapshot copies it whole.
            reduced: tuple[Any, ...] = (*obj.__reduce_ex__(2), None, None, None)
            arguments, state, items, pairs = reduced[1:5]
            return graph.unnamed(arguments, state, *(items or ()), *(pairs or ()))
    return graph.edges(obj)


class Pruner:
    """Prunes for a worker that starts with `roots` and, unless `fixed_code`, may be sent tasks."""

    def __init__(
        self,
        program: Program,
        classifier: Classifier,
        roots: object,
        fixed_code: bool,
        pooled: bool = True,
    ) -> None:
        self._program = program
        self._classifier = classifier
        self._roots = roots
        self.sent_anyway: set[int] = set()  # The ids of the worker's target and arguments.
        self.heavy: list[object] = []  # The heavy globals, and channels, that travel.
        self.fixed_code = fixed_code
        self._is_pooled = pooled
        self._costs: dict[int, str | None] = {}  # By id, as many modules may import one value.

    @functools.cached_property
    def likely(self) -> Reach:
        """What the worker's code is expected to name."""
        return self._reach(likely_only=True)

    @functools.cached_property
    def possible(self) -> Reach:
        """What the worker's code could name."""
        return self.likely if self.fixed_code else self._reach(likely_only=False)

    def forget_reach(self) -> None:
        """Drop both cached `Reach`es, and so their references. They are rebuilt on demand."""
        for name in ("likely", "possible"):
            vars(self).pop(name, None)

    def _reach(self, *, likely_only: bool) -> Reach:
        kept = [key for key, is_kept in worker_options.overrides.items() if is_kept]
        reach = Reach(self._program, self._classifier, [name for _, name in kept])
        values = [self._program.globals.get(module, {}).get(name) for module, name in kept]
        # The collector tracks few compiled objects, so the walk would not come to their makings.
        reach.add_objects([self._roots, *values, *(m[:3] for m in makings.by_id.values())])
        if not self.fixed_code:
            reach.add_tasks(likely_only=likely_only)
        return reach

    def obstacle(self, module: str, name: str, value: object) -> Obstacle | None:
        """Return why a global stays behind, or None if it travels."""
        path = path_of_global(module, name)
        override = worker_options.overrides.get((module, name))
        if override is not None:
            remedy = "Remove that call, or create the value in the worker."
            return None if override else Obstacle("spawnsafe.exclude() named it.", remedy, path)
        if (module, name) in self._program.ipython_globals:
            return self._program.ipython_globals[module, name]
        if id(value) not in self._costs and id(value) not in self.sent_anyway:
            self._costs[id(value)] = _cost_of_sending(value, self._classifier)
        cost = self._costs.get(id(value))
        if cost is None:
            return None
        # A worker that holds a channel open keeps its reader from seeing the end of the file, so a
        # channel travels only if the worker is likely to name it.
        # A `Process`, unlike a pool's worker, is seldom sent a function that is only ever called.
        reach = self.likely if cost == "channel" or not self._is_pooled else self.possible
        if (cost == "heavy" and self._is_made_by_import(module, name)) or reach.wants(module, name):
            self.heavy.append(value)
            return None
        reason = "large" if cost == "heavy" else "a channel or map, which a worker would hold open"
        return Obstacle(
            f"It is {reason}, and no code that the worker was expected to run names it.",
            f"Call spawnsafe.keep({path!r}) before starting the worker.",
            path,
        )

    def _is_made_by_import(self, module: str, name: str) -> bool:
        """Whether a stock spawn worker has a global. Any library may then look it up by name."""
        made = source_of(self._program.globals[module]).made_by_import
        return name in made and self._program.is_guarded


def _cost_of_sending(value: Any, classifier: Classifier) -> Literal["heavy", "channel"] | None:
    """Return "heavy", "channel" if a value holds one end of a pipe or socket, or None."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, (type, ModuleType)):
        return None
    if id(kind) in SCALARS:
        return "heavy" if own_size(value) > _HEAVY_BYTES else None
    if (kind is list or kind is tuple or kind is dict) and len(value) < _FEW_ITEMS:
        items = [*value, *value.values()] if kind is dict else list(value)
        if SCALARS.issuperset(map(id, map(type, items))):  # The usual case needs no walk.
            return "heavy" if sum(map(sys.getsizeof, items)) > _HEAVY_BYTES else None

    if _has_many_items(value):
        return "heavy"

    def stop(part: object) -> bool:
        return not gc.get_referents(part) or classifier.is_boundary(part) or _is_queue(part)

    total = count = 0
    for _, part in graph.breadth_first([value], stop, _HEAVY_PARTS):
        count += 1
        if id(type(part)) not in SCALARS and classifier.goes_by_reference(part):
            continue
        if _is_channel(part):
            return "channel"
        total += own_size(part)
        if total > _HEAVY_BYTES:
            return "heavy"
    return "heavy" if count >= _HEAVY_PARTS else None


def _has_many_items(value: Any) -> bool:
    """Whether nested containers of the program's have `_HEAVY_PARTS`. The loop is in C."""
    level, total = [value], 0
    while level := interpreter.instances_of_types(level, (dict, list, tuple, set, frozenset)):
        if any(map(baseline.holders.__contains__, map(id, level))):
            return False
        if (total := total + sum(map(len, level))) >= _HEAVY_PARTS:
            return True
        level = gc.get_referents(*level)
        if not (SCALARS | graph.CONTAINERS).issuperset(map(id, map(type, level))):
            return False  # It may lead to a channel.
    return False


@layout.per_class
def _ancestry(cls: type) -> set[tuple[str, str]]:
    bases = map(names.name_of, layout.class_field(cls, "__mro__"))
    return {(module.rpartition(".")[2], name) for module, name in bases}


def _is_queue(obj: object) -> bool:
    """Whether an object is a queue or a `Manager`'s proxy: nobody waits for its pipe to close."""
    return not _ancestry(type(obj)).isdisjoint(_QUEUES)


def _is_channel(obj: object) -> bool:
    if type(obj) is io.FileIO:
        return not obj.closed and obj.fileno() > 2 and not files.is_regular(obj)
    if sys.platform == "win32" and type(obj) is mmap.mmap and not obj.closed:
        return struct_access.mmap_origin(obj).file is not None  # Its file could not be replaced.
    return not _ancestry(type(obj)).isdisjoint(_CHANNELS)

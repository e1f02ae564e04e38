"""Decides which of the user's globals stay behind."""

from __future__ import annotations

import functools
import gc
import io
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._compat import layout, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._inspect import bytecode, graph, names
from .._inspect.bytecode import is_dynamic
from .._inspect.ownership import is_definition, is_user_class, is_user_namespace
from .._inspect.source_files import source_of
from .._pickling import files
from .._pickling.pickler import Classifier
from .._pickling.placeholder import Obstacle
from .._pickling.recipes import SIZES, find_for_class
from . import worker_options
from .headers import path_of_global
from .program import Program

# SECTION: Works out which globals the code that a worker may run can name.


_INLINE = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_CONTAINERS = frozenset(map(id, (dict, list, tuple, set, frozenset)))
_BY_NAME = frozenset({"getattr", "vars", "__dict__", "attrgetter", "getmembers"})


class Reach:
    """Follows objects to their code, and that code's names to more objects, to a fixed point."""

    def __init__(self, program: Program, classifier: Classifier) -> None:
        self.wanted: set[str] = set()
        self.objects: dict[int, object] = {}
        self.code: list[CodeType] = []
        self._whole: set[str] = set()  # Modules that are read by computed names.
        self._program = program
        self._classifier = classifier
        self._pending: list[object] = []
        self._module_names = {id(namespace_of(m)): name for name, m in program.modules.items()}
        self._values: dict[str, list[object]] = {}
        for namespace in program.globals.values():
            for name, value in namespace.items():
                self._values.setdefault(name, []).append(value)

    def wants(self, module: str, name: str) -> bool:
        """Whether reachable code may read a global."""
        return name in self.wanted or module in self._whole

    def add_objects(self, objects: Iterable[object]) -> None:
        """Reach out from some objects."""
        self._pending += objects
        while self._pending:
            # A level at a time, so that a million records are walked by C code.
            level, self._pending = self._pending, []
            fresh = {id(obj): obj for obj in filter(gc.is_tracked, level)}
            for known in fresh.keys() & self.objects.keys():
                del fresh[known]
            self.objects.update(fresh)
            plain = [
                obj for obj in fresh.values() if id(type(obj)) in _CONTAINERS or self._enter(obj)
            ]
            self._pending += gc.get_referents(*plain)

    def add_tasks(self, *, likely_only: bool) -> None:
        """Add the code that could be sent to a worker later.

        A function that is running now has started the workers, and is taken not to be their task,
        unless it names itself.
        With `likely_only`, so is one that the program only ever calls.
        """
        program = self._program
        sources = [source_of(namespace) for namespace in program.globals.values()]
        certain = all(s.tree is not None or s.path is None for s in sources)
        certain &= source_of(program.globals.get("__main__", {})).tree is not None
        certain &= program.named.isdisjoint({"globals", "eval", "getattr", "vars"})
        passed = (
            frozenset().union(*(s.passed_around for s in sources))
            if likely_only and certain
            else None
        )
        running = set(map(id, program.running))
        defined = set()
        for _, name, value in program.definitions():
            is_function = type(value) is FunctionType
            defined.add(getattr(value, "__name__", None) if is_function else value.__name__)
            is_running = is_function and id(value.__code__) in running
            is_running = is_running and name not in bytecode.read_globals(value.__code__)
            if not is_function or (not is_running and (passed is None or name in passed)):
                self._pending.append(value)
            else:
                self._add_nested(value.__code__, value.__globals__)
        for module, namespace in program.globals.items():
            for name, value in namespace.items():  # Partials, wrappers and callable instances.
                if (
                    callable(value)
                    and (passed is None or name in passed)
                    and not is_definition(value)
                ):
                    self._pending.append(value if hasattr(type(value), "__get__") else type(value))
            top = source_of(namespace).code
            if top is not None and module in program.top_level_at:
                self._add_nested(top, namespace_of(program.modules[module]), defined)
        for code in program.running:
            self._add_nested(code, namespace_of(program.modules.get("__main__")), defined)
        self.add_objects(())

    def _add_nested(
        self, code: CodeType, namespace: dict[str, Any], skip: Iterable[Any] = ()
    ) -> None:
        """Add the functions that some code is yet to make, without what it names itself."""
        for child in bytecode.children(code):
            if child.co_name in _INLINE:
                self._add_nested(child, namespace)
            elif (
                code.co_name != "<module>"
                or child.co_name == "<lambda>"
                or child.co_name not in skip
            ):
                self._add_code(child, namespace)

    def _enter(self, obj: Any) -> bool:
        """Deal with an object that is no plain container; say whether to follow its parts."""
        kind = type(obj)
        if kind is FunctionType:
            if is_user_namespace(obj.__globals__) or "__spec__" not in obj.__globals__:
                self._add_code(obj.__code__, obj.__globals__)
            self._pending += (part for _, part in graph.edges(obj))
        elif issubclass(kind, type):
            if is_user_class(obj):
                self._pending += (*layout.class_dict(obj).values(), *obj.__mro__, kind)
        elif issubclass(kind, ModuleType):
            self._keep_whole(namespace_of(obj))
        elif kind is GeneratorType:
            if obj.gi_frame is not None and not struct_access.is_under_way(obj):
                self._add_code(obj.gi_code, obj.gi_frame.f_globals)
                self._pending += obj.gi_frame.f_locals.values()
        elif kind is not FrameType:
            return not self._classifier.is_boundary(obj)
        return False

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code.append(code)
        mentioned = bytecode.mentions(code)
        named = bytecode.names(code)
        if is_dynamic(code):
            self._keep_whole(namespace)
        if {"sys", "modules"} <= named or not named.isdisjoint({"import_module", "__import__"}):
            for module in self._program.modules.values():
                self._keep_whole(namespace_of(module))
        elif not named.isdisjoint(_BY_NAME):
            for name in named:
                for value in (*self._values.get(name, ()), self._program.names.get(name)):
                    self._keep_whole(namespace_of(value))
        if id(namespace) not in self._module_names:
            self._pending += (namespace[name] for name in named if name in namespace)
        self._want(mentioned)

    def _want(self, names: Iterable[str]) -> None:
        for name in set(names) - self.wanted:
            self.wanted.add(name)
            for value in self._values.get(name, ()):
                if type(value) is str:  # It may be a query or a template.
                    self._want(bytecode.identifiers(value))
                elif not issubclass(type(value), ModuleType):
                    self._pending.append(value)

    def _keep_whole(self, namespace: dict[str, Any]) -> None:
        module = self._module_names.get(id(namespace))
        if module is not None and module not in self._whole:
            self._whole.add(module)
            values = self._program.globals[module].items()
            self._pending += (
                v for k, v in values if not k.startswith("__") and not namespace_of(v)
            )


LIGHT = 256 * 1024
_MOST_PARTS = 12_000
_CHANNELS = {("connection", "_ConnectionBase"), ("_socket", "socket")}
_SELF_CONTAINED = {("queues", "Queue"), ("queues", "SimpleQueue"), ("managers", "BaseProxy")}


class Pruner:
    """Keeps a global back if it is heavy or ties up a channel, and no worker code names it."""

    def __init__(
        self, program: Program, classifier: Classifier, roots: object, closed: bool
    ) -> None:
        self._program = program
        self._classifier = classifier
        self._roots = roots
        self.sent_anyway: set[int] = set()
        self.heavy: list[object] = []  # The heavy globals that travel.
        self.closed = closed  # Whether the worker runs nothing but what it is started with.

    @functools.cached_property
    def likely(self) -> Reach:
        """What the worker's code is expected to name."""
        return self._reach(likely_only=True)

    @functools.cached_property
    def possible(self) -> Reach:
        """What the worker's code could name."""
        return self.likely if self.closed else self._reach(likely_only=False)

    def forget_reach(self) -> None:
        """Let go of the objects that were reached. They are found again if need be."""
        for name in ("likely", "possible"):
            vars(self).pop(name, None)

    def _reach(self, *, likely_only: bool) -> Reach:
        reach = Reach(self._program, self._classifier)
        kept = [
            self._program.globals.get(m, {}).get(n)
            for (m, n), on in worker_options.overrides.items()
            if on
        ]
        reach.wanted.update(name for (_, name), on in worker_options.overrides.items() if on)
        reach.add_objects([self._roots, *kept])
        if not self.closed:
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
        verdict = None if id(value) in self.sent_anyway else weigh(value, self._classifier)
        if verdict is None:
            return None
        reach = self.likely if verdict == "channel" else self.possible
        if reach.wants(module, name) or (
            verdict == "heavy" and self._has_it_under_spawn(module, name)
        ):
            self.heavy.append(value)
            return None
        reason = "large" if verdict == "heavy" else "a channel, which a worker would hold open"
        return Obstacle(
            f"It is {reason}, and no code that the worker was expected to run names it.",
            f"Call spawnsafe.keep({path!r}) before starting the worker.",
            path,
        )

    def _has_it_under_spawn(self, module: str, name: str) -> bool:
        """Any library may look such a global up by a computed name, and find it there."""
        made = source_of(self._program.globals[module]).made_by_import
        return name in made and self._program.is_guarded


def weigh(value: object, classifier: Classifier) -> str | None:
    """Return "heavy", "channel" if a value holds one end of a pipe or socket, or None."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, (type, ModuleType)):
        return None
    if id(kind) in SCALARS:
        return "heavy" if size_of(value) > LIGHT else None

    def stop(part: object) -> bool:
        return classifier.is_boundary(part) or _is_queue(part)

    total = count = 0
    for count, (_, part) in enumerate(graph.breadth_first([value], stop, _MOST_PARTS), 1):  # noqa: B007
        if id(type(part)) not in SCALARS and classifier.is_libraries(part):
            continue
        if _is_channel(part):
            return "channel"
        total += size_of(part)
        if total > LIGHT:
            return "heavy"
    return "heavy" if count >= _MOST_PARTS else None


def size_of(obj: Any) -> int:
    """Return the bytes that an object takes, less its parts."""
    try:
        return int(_measure(type(obj))(obj))
    except Exception:  # Its library cannot say, so it counts as small.
        return 0


@layout.per_class
def _measure(cls: type) -> Any:
    if issubclass(cls, type):
        return lambda _: 0
    return find_for_class(SIZES, cls) or layout.native_base(cls).__sizeof__


@layout.per_class
def _ancestry(cls: type) -> set[tuple[str, str]]:
    bases = map(names.name_of, layout.class_field(cls, "__mro__"))
    return {(module.rpartition(".")[2], name) for module, name in bases}


def _is_queue(obj: object) -> bool:
    """A queue holds both ends of its pipe, so nobody waits for it to be closed."""
    return not _ancestry(type(obj)).isdisjoint(_SELF_CONTAINED)


def _is_channel(obj: Any) -> bool:
    if type(obj) is io.FileIO:
        return not obj.closed and obj.fileno() > 2 and not files.is_regular(obj)
    return not _ancestry(type(obj)).isdisjoint(_CHANNELS)

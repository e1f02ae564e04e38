"""Works out which globals the code that a worker may run can name."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .._cpython import bytecode, layout, peek
from .._libraries.classification import is_definition
from .._ownership import is_user_class, is_user_namespace, namespace_of
from .._pickling import graph
from .._pickling.functions import is_dynamic
from .._pickling.survey import Survey
from .program import Program
from .source import source_of

_INLINE = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_CONTAINERS = frozenset(map(id, (dict, list, tuple, set, frozenset)))
_BY_NAME = frozenset({"getattr", "vars", "__dict__", "attrgetter", "getmembers"})


class Reach:
    """Follows objects to their code, and that code's names to more objects, to a fixed point."""

    def __init__(self, program: Program, survey: Survey) -> None:
        self.wanted: set[str] = set()
        self.objects: dict[int, object] = {}
        self.code: list[CodeType] = []
        self._whole: set[str] = set()  # Modules that are read by computed names.
        self._program = program
        self._survey = survey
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
            if obj.gi_frame is not None and not peek.is_under_way(obj):
                self._add_code(obj.gi_code, obj.gi_frame.f_globals)
                self._pending += obj.gi_frame.f_locals.values()
        elif kind is not FrameType:
            return not self._survey.is_shut(obj)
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

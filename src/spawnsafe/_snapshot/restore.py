"""Puts a snapshot together in a worker."""

from __future__ import annotations

import _thread
import contextlib
import functools
import gc
import importlib
import io
import marshal
import os
import sys
import types
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from .. import _adapters, _state
from .._compat import imports, interpreter, layout, mp
from .._compat.layout import namespace_of
from .._inspect import bytecode, ownership
from .._inspect.bytecode import is_dynamic
from .._inspect.ownership import package_of
from .._libraries import import_replay
from .._libraries.import_replay import Import
from .._messages import peers
from .._pickling import definitions, placeholder
from .._transport.payload_reader import PayloadReader
from . import library_patches, reporting, worker_options
from .headers import ModuleHeader, SnapshotHeader, path_of_global

# SECTION: Drops what a worker's imports print: under fork, the parent alone runs them.


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Mute stdout and stderr, and keep the stream objects, which libraries hold on to."""
    with contextlib.ExitStack() as stack:
        mp.flush_streams()
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            # Libraries ask a terminal about itself, and Python cannot write to a Windows console
            # whose descriptor has been replaced.
            if os.isatty(number) and type(stream) is io.TextIOWrapper:
                stack.enter_context(_not_writing(stream))
            else:
                with contextlib.suppress(OSError):  # It is closed.
                    stack.enter_context(_leading_nowhere(number))
        stack.callback(mp.flush_streams)
        yield


@contextlib.contextmanager
def _not_writing(stream: Any) -> Iterator[None]:
    def write(text: str) -> int:
        return len(text) if vars(stream).get("write") is write else int(stream.write(text))

    stream.write = write
    try:
        yield
    finally:
        if vars(stream).get("write") is write:
            del stream.write


@contextlib.contextmanager
def _leading_nowhere(number: int) -> Iterator[None]:
    original = os.dup(number)
    try:
        with io.FileIO(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), number)
        yield
    finally:
        os.dup2(original, number)
        os.close(original)


# SECTION: Makes the user's modules in a worker, empty, for the snapshot to fill.


def make_empty_modules(module_headers: list[ModuleHeader]) -> list[object]:
    """Put empty modules in `sys.modules`, and return each with its globals."""
    made: list[object] = []
    builtins = sys.modules["builtins"]
    for names, fields in module_headers:
        module = sys.modules.get(names[0])
        before = namespace_of(module)
        if not before or before.get("__file__") != fields.get("__file__"):
            module = sys.modules["__main__"] if names[0] == "__main__" else ModuleType(names[0])
        namespace = namespace_of(module)
        _state.kept_alive.append(namespace.copy())  # Nothing that it held may be finalised.
        namespace.clear()
        namespace.update(
            fields, __builtins__=builtins if names[0] == "__main__" else vars(builtins)
        )
        sys.modules.update(dict.fromkeys(names, module))  # type: ignore[arg-type]
        made += (module, namespace)
    return made


def add_to_sys_modules(entries: dict[str, object]) -> None:
    """Put in `sys.modules` what the program has put there by hand: aliases, mocks and None."""
    sys.modules.update(entries)  # type: ignore[arg-type]


# SECTION: Loads a snapshot's deferred part in a worker, the moment that something asks for it.


_SEES_ALL = frozenset({"vars", "__dict__", "modules", "get_type_hints"})


@_state.on(_state.AT_SNAPSHOT_END)
def _withdraw() -> None:
    imports.remove_lazy_modules()
    imports.around.value = contextlib.nullcontext


class _LazyModule:
    """Stands in `sys.modules` for a module that the parent has. Any use of it imports that."""

    __slots__ = ("_module",)

    def __init__(self, module: Callable[[], object]) -> None:
        object.__setattr__(self, "_module", module)

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_module")(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "_module")(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "_module")(), name)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_module")())


class LateLoader:
    """Code that is loaded names no deferred global, so only a module or a message can ask."""

    def __init__(
        self,
        header: SnapshotHeader,
        import_all: Callable[[list[Import]], None],
        load: Callable[[], None],
    ) -> None:
        assert header.late is not None
        self._imports, self._names, self._triggers = header.late
        self._import_all = import_all
        self._load = load
        self._lock = _thread.RLock()
        self._has_begun = False
        self._depth = 0  # Of the imports that are under way.
        self._namespaces = [
            namespace_of(sys.modules[module])
            for module, names in header.names.items()
            if not self._names.isdisjoint(names)
        ]
        modules = (name for one in self._imports for name in (one.name, *one.brought))
        self._placeholders = {
            name: _LazyModule(functools.partial(self._module, name))
            for name in modules
            if package_of(name)
        }

    def stand_by(self) -> None:
        """Put the hooks in place."""
        for namespace in self._namespaces:
            namespace["__getattr__"] = functools.partial(self._attribute, namespace)
            namespace["__dir__"] = functools.partial(self._listing, namespace)
        peers.load_deferred.value = self._load_for
        imports.around.value = self._real_import
        self._after_imports()

    @contextlib.contextmanager
    def _real_import(self, _spec: object = None) -> Iterator[None]:
        """A library's import must meet no placeholder, which would import in a circle."""
        self._depth += 1
        imports.remove_lazy_modules()
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth and not self._has_begun:
                self._after_imports()

    def _after_imports(self) -> None:
        if not any(map(sys.modules.__contains__, self._triggers)):
            imports.add_lazy_modules(self._placeholders)
        else:
            self._load_for(None)

    def _module(self, name: str) -> object:
        if name in self._triggers:  # The parent's imports must be repeated in their order.
            self._load_for(None)
        if imports.is_loaded(name):
            return sys.modules[name]
        with self._real_import():
            return importlib.import_module(name)

    def _attribute(self, namespace: dict[str, Any], name: str) -> object:
        if name in self._names or name == "__all__":  # `import *` asks for that first.
            self._load_for(None)
        try:
            return namespace[name]
        except KeyError:
            raise AttributeError(
                f"module {namespace.get('__name__')!r} has no attribute {name!r}"
            ) from None

    def _listing(self, namespace: dict[str, Any]) -> list[str]:
        self._load_for(None)
        return list(namespace)

    def _load_for(self, code: CodeType | None) -> None:
        if code is not None and not is_dynamic(code):
            mentioned = bytecode.mentions(code)
            if mentioned.isdisjoint(self._names) and mentioned.isdisjoint(_SEES_ALL):
                return
        with self._lock:
            if self._has_begun:
                return
            self._has_begun = True
            _withdraw()
            self._import_all(self._imports)
            self._load()
            peers.load_deferred.value = peers.nothing_deferred
            for namespace in self._namespaces:
                del namespace["__getattr__"], namespace["__dir__"]


def import_libraries(imports: list[Import], *, needs_memory: bool = False) -> None:
    """Import what the parent had. One that fails here is reported if the snapshot needs it.

    With `needs_memory`, one that fails for a full page file raises, as all else soon would.
    """
    if any(name not in sys.modules for one in imports for name in (one.name, *one.brought)):
        with muted(), interpreter.collector_paused():
            for error in import_replay.replay_imports(imports):
                from .._compat import memory_usage

                if needs_memory and memory_usage.is_page_file_error(error):
                    raise error


class Restoration:
    """A snapshot that is loaded. Its libraries must have been imported."""

    def __init__(self, arrival: PayloadReader, reset_environment: Callable[[], None]) -> None:
        self._arrival = arrival
        header: SnapshotHeader = arrival.header
        self._header = header
        ownership.mark_packages(header.marks)
        ownership.carried_by_value.update(header.by_value)
        import_replay.inherited[:] = [
            *header.imports,
            *(header.late.imports if header.late else ()),
        ]
        if header.late is not None:
            import_replay.postponed[:] = [functools.partial(import_libraries, header.late.imports)]
        with muted():
            reset_environment()
            containers = [container.counterpart() for container in header.containers]
        strings = [*map(sys.intern, header.interned)]
        strings += (_own_constant(*constant) for constant in header.constants)
        with _loading():
            bulk = [] if header.bulk is None else arrival.unmarshal(header.bulk)
            seeds = [
                *make_empty_modules(header.module_headers),
                sys.modules,
                *containers,
                *strings,
                *bulk,
            ]
            _, self.process, wishes, values, *self._of_libraries = self._load(seeds)
        worker_options.adopt(wishes)
        self._import_values = {k: v for part in values for k, v in marshal.loads(part).items()}
        self._losses: list[reporting.Loss] = []
        self._reruns = header.reruns

    def _load(self, seeds: list[object]) -> Any:
        root = self._arrival.load(seeds)
        self._arrival.load()  # The step that mends the ids in it.
        while placeholder.unusable:
            from .rerunning import replace_in

            obj, replacement = placeholder.unusable.pop()
            replace_in(gc.get_referrers(obj), obj, replacement)
        return root

    @property
    def has_values_to_make(self) -> bool:
        """Whether `take_effect` must search for those that hold a tombstone."""
        return bool(self._reruns or placeholder.failed)

    def _make_values(self) -> None:
        """A value that has failed to load gets the same chance as one that could not be sent."""
        from . import rerunning

        rerunning.load_again()
        if placeholder.failed:
            from . import rerun_plan
            from .program import Program

            plan = rerun_plan.plan_for_failures(placeholder.failed, Program())
            self._reruns = [*self._reruns, *plan.reruns]
            self._losses += plan.losses
        self._losses += rerunning.Remaking(self._reruns).run()
        self._reruns = []
        if "random" in sys.modules:
            sys.modules["random"].seed()  # As fork does: a statement may have seeded it.

    def take_effect(self) -> None:
        """Give this process's libraries the state that they have in the parent."""
        self._apply(*self._of_libraries)
        import_replay.postponed.clear()
        if self._header.late is not None:
            LateLoader(self._header, import_libraries, self._load_late_part).stand_by()

    def _apply(
        self, state: library_patches.LibraryState, settings: list[Any], told: list[reporting.Loss]
    ) -> None:
        with muted():
            self._losses += [
                *told,
                *library_patches.apply_library_state(state, self._import_values),
            ]
            if self.has_values_to_make:
                self._make_values()
        _adapters.restore(settings)
        known = map(definitions.class_with, self._header.class_tokens)
        inherited = (cls for cls in known if cls is not None)  # A metaclass can make one false.
        peers.note_inheritance(self._header.names, inherited)
        reporting.warn_of_losses(self._losses)

    def _load_late_part(self) -> None:
        placeholder.failed.clear()
        with _loading():
            _, *of_libraries = self._load([])
        self._apply(*of_libraries)

    def named_values(self) -> Iterator[tuple[str, object]]:
        """Yield this worker's globals and patches, each with its name for an error message."""
        for module in reversed(self._header.names):
            for name, value in namespace_of(sys.modules.get(module)).copy().items():
                if name != "__builtins__":
                    yield path_of_global(module, name), value
        for patch in self._of_libraries[0].patches:
            for change in patch.changes:
                assigned = {str(key): value for key, value in change.edit.assigned}
                is_global = len(change.path) == 1
                yield patch.module if is_global else patch.name, types.SimpleNamespace(**assigned)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    with interpreter.collector_paused(), layout.caching_per_class(), placeholder.loading():
        yield


def _own_constant(module: str, name: str, value: str) -> str:
    """Return this process's string for one of a library's constants."""
    found = namespace_of(sys.modules.get(module)).get(name)
    return found if type(found) is str and found == value else sys.intern(value)

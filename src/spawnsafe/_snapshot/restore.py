"""Loads a snapshot in a worker, for `_launch`. See `headers` for the terms. The order matters:

1. `import_libraries` repeats the parent's imports.
2. `Restoration` sets the environment back to the parent's, as those imports may have changed it. It
   makes the memo entries, among them the user's modules, which are still empty.
3. It loads the root, which fills those modules, and adopts the parent's `worker_options`. A
   preloaded fork server stops here, and forks workers that each do the rest.
4. `take_effect` gives libraries the parent's state (`library_patches.apply_library_state`).
5. It tries again what failed to load, and runs the reruns. Both may need the state from step 4.
6. It applies the adapters' settings, which thereby override what steps 4 and 5 have set.
7. It warns of losses, under the parent's warning filters, which step 6 has brought.
8. If there is a late part, `_LateLoader` waits until that is needed. It then makes the late
   imports, loads the late root, and repeats steps 4 to 7 for it.

The caller then runs the program's fork hooks, its `register_setup` functions, and the target.
"""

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
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from .. import _adapters, _state
from .._compat import imports, interpreter, layout, memory_usage, mp
from .._compat.layout import namespace_of
from .._inspect import bytecode, ownership
from .._libraries import import_replay
from .._messages import peers
from .._pickling import definitions, placeholder
from .._transport.payload_reader import PayloadReader
from . import cached_definitions, headers, library_patches, reporting, worker_options

# Code with one of these names can reach a global without mentioning that global.
_SEES_ALL_GLOBALS = frozenset({"vars", "__dict__", "modules", "get_type_hints"})


def import_libraries(
    imports: list[import_replay.Import], *, needs_memory: bool = False
) -> list[reporting.Loss]:
    """Repeat some imports, and return a loss for each that fails.

    With `needs_memory`, a failure for a full page file raises, as the next steps would fail too.
    """
    failures: dict[str, BaseException] = {}
    if any(name not in sys.modules for item in imports for name in (item.name, *item.brought)):
        with muted(), interpreter.collector_paused():
            for name, error in import_replay.replay_imports(imports):
                if needs_memory and memory_usage.is_page_file_error(error):
                    raise error
                failures[name] = error
    failed = (item.name for item in imports if item.name in failures.keys() - sys.modules.keys())
    return [reporting.Loss.of_import(name, failures[name]) for name in failed]


class Restoration:
    """A snapshot that has been loaded. The imports in its header must have been made."""

    def __init__(self, reader: PayloadReader, reset_environment: Callable[[], None]) -> None:
        header: headers.SnapshotHeader = reader.header
        self._reader, self._header = reader, header
        self._reset_environment = reset_environment
        ownership.mark_packages(header.marks)
        ownership.carried_by_value.update(header.by_value)
        import_replay.inherited[:] = header.imports
        if (late := header.late) is not None:
            import_replay.inherited.extend(late.imports)
            import_replay.import_late.value = functools.partial(import_libraries, late.imports)
        with muted():
            reset_environment()
        kept = cached_definitions.kept_modules(header.definitions)
        with _loading():
            modules = [_make_empty_module(one, kept.get(one.names[0])) for one in header.modules]
            cached: list[object] = []
            if (described := header.definitions) is not None:
                cached = cached_definitions.load(described, reader.block(0), _strings_of(described))
            memo = headers.memo_entries(modules, _strings_of(header))
            root: headers.SnapshotRoot = self._load_root(memo, cached)
        worker_options.adopt(root.options)
        self.process = root.process
        self._libraries = root.libraries
        self._import_values: library_patches.ImportValues = {}
        for marshalled in root.import_values:
            self._import_values.update(marshal.loads(marshalled))
        self.losses = list(_losses_in_bindings(root.bindings))
        self._reruns = header.reruns

    def _load_root(self, memo: list[object], cached: list[object]) -> Any:
        root = self._reader.load(memo, cached)
        new_ids, *_ = self._reader.load()  # The steps that mend `id()`s, sets and iterators.
        if type(new_ids) is dict and new_ids:
            from .._messages import ids

            ids.follow(new_ids, mp.submodule(mp.PACKAGES[0], "reduction").ForkingPickler)
        if placeholder.to_replace:
            from .replacing import replace_everywhere

            replace_everywhere(placeholder.to_replace[:])
            placeholder.to_replace.clear()
        return root

    @property
    def has_values_to_make(self) -> bool:
        """Whether `take_effect` must search for placeholders' holders, which `gc.freeze` hides."""
        return bool(self._reruns or placeholder.failed)

    def take_effect(self, descriptors: Collection[int]) -> None:
        """Do steps 4 to 8. The `descriptors` lead to the parent's open files."""
        self._apply(self._libraries, self._header.settings, descriptors)
        import_replay.import_late.value = None
        if (late := self._header.late) is not None:
            load_root = functools.partial(self._load_late_root, late.settings)
            _LateLoader(late, self._header.names, load_root).install()

    def _apply(
        self, part: headers.LibraryPart, settings: list[headers.Rerun], descriptors: Collection[int]
    ) -> None:
        with muted():
            self.losses += part.losses
            self.losses += library_patches.apply_library_state(
                part.state, self._import_values, self._run(settings, descriptors)
            )
            if self.has_values_to_make:
                self._make_values(descriptors)
        _adapters.restore(part.adapter_settings)
        known = map(definitions.class_with, self._header.class_tokens)
        inherited = (cls for cls in known if cls is not None)  # `bool(cls)` can be False.
        peers.note_inheritance(self._header.names, inherited)
        reporting.warn_of_losses(self.losses)

    def _make_values(self, descriptors: Collection[int]) -> None:
        """Replace the placeholders for what could not be sent, or has failed to load."""
        from . import replacing

        replacing.retry_failed_loads()
        if placeholder.failed:
            from . import rerun_plan

            plan = rerun_plan.plan_for_failures(placeholder.failed, self._reruns)
            self._reruns = [*plan.reruns, *self._reruns]  # The latter may need those values.
            self.losses += plan.losses
        self.losses += self._run(self._reruns, descriptors)
        if self._reruns:
            replacing.retry_failed_loads()
        placeholder.calls.clear()
        self._reruns = []

    def _run(
        self, reruns: list[headers.Rerun], descriptors: Collection[int]
    ) -> Iterator[reporting.Loss]:
        for rerun in reruns:
            from . import rerunning

            yield from rerunning.run(rerun, descriptors)
            self._reset_environment()
            if "random" in sys.modules:
                sys.modules["random"].seed()  # A rerun may have seeded it, and a fork reseeds it.

    def _load_late_root(self, settings: list[headers.Rerun]) -> None:
        placeholder.failed.clear()
        with _loading():
            root: headers.LateRoot = self._load_root([], [])
        self.losses += _losses_in_bindings(root.bindings)
        self._apply(root.libraries, settings, ())

    def named_values(self) -> Iterator[tuple[str, object]]:
        """Yield this worker's globals and patches, each with its name for an error message."""
        for module in reversed(self._header.names):
            for name, value in namespace_of(sys.modules.get(module)).copy().items():
                if name != "__builtins__":
                    yield headers.path_of_global(module, name), value
        for patch in self._libraries.state.patches:
            for change in patch.changes:
                assigned = {str(key): value for key, value in change.edit.assigned}
                is_global = len(change.path) == 1
                yield patch.module if is_global else patch.name, SimpleNamespace(**assigned)


def _losses_in_bindings(results: Iterable[object]) -> Iterator[reporting.Loss]:
    """Yield what has failed among the steps that fill the user's modules and `sys.modules`."""
    for failed in filter(placeholder.has_failed, results if placeholder.failed else ()):
        yield reporting.Loss.of_failed_load("A part of one of the program's modules", failed)
    for name, entry in sys.modules.copy().items() if placeholder.failed else ():
        if placeholder.has_failed(entry):  # Code that looks through all modules would trip on it.
            del sys.modules[name]
            yield reporting.Loss.of_failed_load(f"sys.modules[{name!r}]", entry)


def keep_definitions(sent: headers.Definitions) -> None:
    """In a fork server, load cached definitions for its workers to inherit. No user code runs.

    Nothing is kept if that would take an import, or fails. Each worker then loads them itself.
    """
    cached_definitions.drop()
    names = [name for module in sent.modules for name in module.names]
    if not sys.modules.keys().isdisjoint(names):  # A library has imported the user's module.
        return
    imports.around.value, cached_definitions.may_keep.value = _refuse_import, True
    try:
        with _loading(), contextlib.suppress(Exception):
            for module in sent.modules:
                _make_empty_module(module, None)
            cached_definitions.load(sent.header, memoryview(sent.pickled), _strings_of(sent.header))
    finally:
        imports.around.value, cached_definitions.may_keep.value = contextlib.nullcontext, False
        for name in names:
            sys.modules.pop(name, None)
        _state.AT_SNAPSHOT_END.fire()
        gc.collect()


def _refuse_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    if ownership.package_of(spec.name) not in ("", "spawnsafe"):
        raise ImportError(f"{spec.name} might make forking unsafe")
    return contextlib.nullcontext()


def _strings_of(header: headers.DefinitionsHeader | headers.SnapshotHeader) -> list[object]:
    return [*map(sys.intern, header.interned), *map(_counterpart_of_constant, header.constants)]


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    with interpreter.collector_paused(), layout.caching_per_class(), placeholder.loading():
        yield


def _counterpart_of_constant(constant: headers.Constant) -> object:
    module, name, value = constant
    here = namespace_of(sys.modules.get(module)).get(name)
    if type(here) is type(value) and repr(here) == repr(value):  # NaN equals nothing.
        return here
    return sys.intern(value) if type(value) is str else value


def _make_empty_module(header: headers.ModuleHeader, kept: ModuleType | None) -> object:
    """Put one of the user's modules in `sys.modules`. If it is there already, it is emptied."""
    name, builtins = header.names[0], sys.modules["builtins"]
    module: Any = sys.modules.get(name)
    before = namespace_of(module)
    if kept is not None:
        module = kept
    elif not before or before.get("__file__") != header.import_globals.get("__file__"):
        module = sys.modules["__main__"] if name == "__main__" else ModuleType(name)
    namespace = namespace_of(module)
    _state.kept_alive.append(namespace.copy())  # The old globals' destructors must not run.
    namespace.clear()
    namespace.update(header.import_globals)
    namespace["__builtins__"] = builtins if name == "__main__" else vars(builtins)  # As in CPython.
    sys.modules.update(dict.fromkeys(header.names, module))
    return module


class _LazyModule:
    """Stands in `sys.modules` for a late import. Any use of it calls `load` for the real module."""

    __slots__ = ("_load",)

    def __init__(self, load: Callable[[], object]) -> None:
        object.__setattr__(self, "_load", load)

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_load")(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "_load")(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "_load")(), name)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "_load")())


class _LateLoader:
    """Loads the late part of a snapshot at the moment that it is first needed.

    The code in the root mentions no late global. So the need can arise in only three ways, each
    with a hook: a lookup on a user's module, an import of one of `late.triggers`, and code that
    arrives in a message.
    """

    def __init__(
        self, late: headers.LatePart, carried: dict[str, set[str]], load_root: Callable[[], None]
    ) -> None:
        self._late = late
        self._load_root = load_root
        self._lock = _thread.RLock()
        self._has_begun = False
        self._import_depth = 0
        modules = (module for module, names in carried.items() if not late.names.isdisjoint(names))
        self._namespaces = [namespace_of(sys.modules[module]) for module in modules]
        libraries = (name for item in late.imports for name in (item.name, *item.brought))
        self._lazy_modules = {
            name: _LazyModule(functools.partial(self._real_module, name))
            for name in filter(ownership.package_of, libraries)  # Not the standard library's.
        }

    def install(self) -> None:
        for namespace in self._namespaces:
            namespace["__getattr__"] = functools.partial(self._module_getattr, namespace)
            namespace["__dir__"] = functools.partial(self._module_dir, namespace)
        peers.load_deferred.value = self._load_if_needed_by
        imports.around.value = self._real_import
        self._after_imports()

    @contextlib.contextmanager
    def _real_import(self, _spec: object = None) -> Iterator[None]:
        """Hide the `_LazyModule`s from an import, which would otherwise import in a circle."""
        self._import_depth += 1
        imports.remove_lazy_modules()
        try:
            with library_patches.without_early_values():
                yield
        finally:
            self._import_depth -= 1
            if not self._import_depth and not self._has_begun:
                self._after_imports()

    def _after_imports(self) -> None:
        if any(map(sys.modules.__contains__, self._late.triggers)):
            self._load()
        else:
            imports.add_lazy_modules(self._lazy_modules)

    def _real_module(self, name: str) -> object:
        if name in self._late.triggers:  # The parent's imports must be repeated in their order.
            self._load()
        if imports.is_loaded(name):
            return sys.modules[name]
        with self._real_import():
            return importlib.import_module(name)

    def _module_getattr(self, namespace: dict[str, Any], name: str) -> object:
        if name in self._late.names or name == "__all__":  # `import *` asks for `__all__` first.
            self._load()
        if name not in namespace:
            raise AttributeError(f"module {namespace.get('__name__')!r} has no attribute {name!r}")
        return namespace[name]

    def _module_dir(self, namespace: dict[str, Any]) -> list[str]:
        self._load()
        return list(namespace)

    def _load_if_needed_by(self, code: CodeType | None) -> None:
        """Load the late part if `code` may use a late global, or if `code` is None."""
        if code is not None and not bytecode.may_read_any_global(code):
            mentioned = bytecode.mentions(code)
            if mentioned.isdisjoint(self._late.names) and mentioned.isdisjoint(_SEES_ALL_GLOBALS):
                return
        self._load()

    def _load(self) -> None:
        with self._lock:
            if self._has_begun:
                return
            self._has_begun = True
            _remove_import_hooks()
            with library_patches.without_early_values():
                losses = import_libraries(self._late.imports)
            self._load_root()
            reporting.warn_of_losses(losses)
            peers.load_deferred.value = peers.nothing_deferred
            for namespace in self._namespaces:
                del namespace["__getattr__"], namespace["__dir__"]


@_state.on(_state.AT_SNAPSHOT_END)
def _remove_import_hooks() -> None:
    imports.remove_lazy_modules()
    imports.around.value = contextlib.nullcontext


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop what is written to stdout and stderr: under fork, imports print only in the parent.

    The stream objects stay the same, since libraries hold on to them.
    """
    with contextlib.ExitStack() as stack:
        mp.flush_streams()
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            # A terminal keeps its descriptor: libraries ask it about itself as they are imported,
            # and Python cannot write to a Windows console whose descriptor has been replaced.
            if os.isatty(descriptor) and type(stream) is io.TextIOWrapper:
                stack.enter_context(_muted_stream(stream))
            else:
                with contextlib.suppress(OSError):  # The descriptor is closed.
                    stack.enter_context(_muted_descriptor(descriptor))
        stack.callback(mp.flush_streams)
        yield


@contextlib.contextmanager
def _muted_stream(stream: Any) -> Iterator[None]:
    def write(text: str) -> int:
        # A library that has kept this function gets its output through once the block has ended.
        return len(text) if vars(stream).get("write") is write else int(stream.write(text))

    stream.write = write
    try:
        yield
    finally:
        if vars(stream).get("write") is write:
            del stream.write


@contextlib.contextmanager
def _muted_descriptor(descriptor: int) -> Iterator[None]:
    original = os.dup(descriptor)
    try:
        with io.FileIO(os.devnull, "wb") as devnull:
            os.dup2(devnull.fileno(), descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)

"""Records what a fresh import of the program would give, and what it would do on the way.

Stock spawn's worker imports `__main__`, and skips the main guard. So the parent's state as it first
enters that guard is what the worker would have, and nothing need be imported twice: `freeze`
fingerprints the user's globals then, and a module that is imported later is added as its import
ends. A trace function and an audit hook note the imports' effects, such as printing, and show the
later lines to `statements`. All this runs in the parent, where `session` begins it.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any, NamedTuple

from .. import _state
from .._compat import imports
from .._compat.interpreter import no_warnings
from .._inspect import graph, ownership, source_files
from .._inspect.source_files import Source, last_word, source_at, source_of
from .._libraries import baseline
from . import fingerprints, settings, statements, user_code
from .findings import Code, Finding, Rewrite, Site
from .fingerprints import Difference, Fingerprint

# The kinds of `Effect`.
PRINTS, APPENDS, OVERWRITES, READS, ADDS_EXIT_HOOK, SEEDS, MAKES_FOLDER, REMOVES = range(8)
_EFFECT_OF_CALL = {"print": PRINTS, "sys.stdout.write": PRINTS, "input": PRINTS}
_EFFECT_OF_CALL |= {"atexit.register": ADDS_EXIT_HOOK, "random.seed": SEEDS}
_EFFECT_OF_CALL |= {"shutil.rmtree": REMOVES, "os.remove": REMOVES}
_FOLDER_MAKERS = {"mkdir", "makedirs"}
_EFFECT_WORDS = {call.rpartition(".")[2] for call in _EFFECT_OF_CALL} | _FOLDER_MAKERS
_OPEN_THEIR_OWN_FILES = {"importlib", "spawnsafe", "tempfile", "_frozen_importlib", "_pytest"}


class ModuleRecord(NamedTuple):
    """One of the user's modules, as its import left it."""

    namespace: dict[str, Any]
    values: dict[str, Fingerprint]
    file_stamp: object


class Environment(NamedTuple):
    """The working directory and the environment variables."""

    folder: str
    variables: dict[str, str]

    @classmethod
    def current(cls) -> Environment:
        try:
            return cls(os.getcwd(), dict(os.environ))
        except FileNotFoundError:
            return cls("", dict(os.environ))


class Effect(NamedTuple):
    """Something that importing a module does besides defining globals."""

    module: str
    kind: int
    site: Site
    path: str = ""  # Of a file, as the program wrote it.


is_frozen = _state.Value(False)  # Before `freeze`, a worker's import would repeat all that has run.
records: dict[str, ModuleRecord] = _state.container({})
imported_by_main: set[str] = _state.container(set())
environments: dict[str, Environment] = _state.container({})  # As each module's import began.
setting_values: dict[str, object] = _state.container({})
effects: dict[Effect, str] = _state.container({})  # To the opened file's absolute path, or "".
file_stamps: dict[str, object] = _state.container({})  # Of those files, as the import ended.
# The keys and values of the `baseline` entries that had changed before `freeze`, by their numbers.
_library_contents: dict[int, tuple[tuple[Any, ...], tuple[Any, ...]]] = _state.container({})
# For a change (see `_changes`) that an import made after `freeze`, the modules being imported.
_made_by: dict[object, set[str]] = _state.container({})
_import_stacks: dict[int, list[str]] = _state.container({})  # By thread, innermost last.
_error_handlers: list[Callable[[Exception], None]] = _state.container([])
_is_users_file: dict[str, bool] = _state.container({})


def follow(on_error: Callable[[Exception], None], *, from_start: bool) -> None:
    """Begin to record. `from_start` says that `__main__` is yet to run."""
    _error_handlers.append(on_error)
    atexit.register(_stop_tracing)  # Python still makes calls once it has emptied our globals.
    imports.observers.append(_observe_import)
    sys.addaudithook(_note_opened_file)
    if from_start:
        sys.settrace(_await_main)
    else:
        freeze()
        if sys.gettrace() is None:  # A debugger's trace function, or coverage's, matters more.
            sys.settrace(_trace)


def freeze() -> None:
    """Record the present state as the state that every worker's import would reach."""
    is_frozen.value = True
    add_new_modules()
    imported_by_main.update(records)
    _library_contents.update({entry.number: entry.present() for entry in baseline.suspects()})
    for setting in settings.ALL:
        imports.when_imported(setting.library, functools.partial(_record_setting, setting))


def _record_setting(setting: settings.Setting) -> None:
    setting_values[setting.name] = setting.value()


def add_new_modules() -> None:
    """Record the user's modules that have no record yet, taking them for freshly imported."""
    for name, namespace in user_code.modules().items():
        if name not in records or records[name].namespace is not namespace:
            source = source_of(namespace)  # This reads the file, before the program can edit it.
            records[name] = ModuleRecord(namespace, {}, file_stamp(source.path or ""))
            _record_globals(name, list(namespace))


def file_stamp(path: str) -> object:
    """Return a value that changes when a file does, or None if the file is not there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _record_globals(module: str, names: list[str]) -> None:
    namespace, values, _ = records[module]
    for name in (name for name in names if _is_data(name, namespace)):
        values[name] = fingerprints.UNREADABLE
        with no_warnings(), contextlib.suppress(Exception):  # Another thread is changing the value.
            values[name] = fingerprints.take(namespace[name])


def _is_data(name: object, namespace: dict[str, Any]) -> bool:
    """Whether a global is recorded. pytest's rewriting of `assert` adds names such as "@py_ar"."""
    return type(name) is str and name in namespace and not name.startswith(("__", "@"))


def differences() -> Iterator[tuple[str, Difference]]:
    """Yield each changed part of the user's modules once, with the module that leads to it."""
    seen = set()
    for module, (namespace, values, _) in list(records.items()):
        for name in dict.fromkeys([*values, *namespace.copy()]):
            route, before = ((graph.ATTRIBUTE, name),), values.get(name)
            changed: list[Difference] = []
            if _is_data(name, namespace):
                with contextlib.suppress(RuntimeError, KeyError):  # Another thread is changing it.
                    changed += fingerprints.compare(before, [namespace], route, namespace[name])
            elif before is not None:
                changed.append(Difference([namespace], route, before.text, None))
            for difference in changed:
                is_submodule = difference.fresh is None and f"{module}.{name}" in sys.modules
                if difference.place() not in seen and not is_submodule:
                    seen.add(difference.place())
                    yield module, difference


def library_contents(entry: baseline.Entry) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the keys and values that an object in a library would have after a fresh import."""
    return _library_contents.get(entry.number, entry.recorded)


def _changes() -> set[object]:
    """Return a key for each thing that differs from the record.

    A key is `(place, text)` in the user's modules, a new value's id in a library, or `(name, repr)`
    for a setting.
    """
    with no_warnings():
        keys: set[object] = {(change.place(), change.now) for _, change in differences()}
    for entry in (entry for entry in baseline.suspects() if entry.storage.values_are_recorded):
        keys |= set(map(id, entry.present()[1])) - set(map(id, library_contents(entry)[1]))
    keys.update((s.name, repr(s.value())) for s in settings.ALL if s.is_loaded())
    return keys


@contextlib.contextmanager
def _attributing_changes(module: str) -> Iterator[None]:
    """Put what changes in the block down to a module, and to the modules that it imports."""
    before, known = _changes(), set(records)
    try:
        yield
    finally:
        add_new_modules()
        for key in _changes() - before:
            _made_by[key] = {module, *(records.keys() - known)}


def imports_that_make(*keys: object) -> frozenset[str]:
    """Return the modules whose import would repeat a change. `keys` are as in `_changes`."""
    return importers({module for key in keys for module in _made_by.get(key, ())})


def importers(modules: set[str]) -> frozenset[str]:
    """Return `modules`, and every module whose top level imports one of them, directly or not."""
    closure, size = set(modules), 0
    while size < len(closure):
        size = len(closure)
        closure.update(name for name in records if not closure.isdisjoint(_imported_by(name)))
    return frozenset(closure)


@functools.cache
def _imported_by(module: str) -> set[str]:
    namespace = records[module].namespace
    source = source_of(namespace)
    nodes = filter(source.runs_at_import, source.nodes(ast.Import, ast.ImportFrom))
    named = [module, *(name for node in nodes for name in source_files.imported(node))]
    prefixes = ("", f"{namespace.get('__package__')}.")  # An import may be relative.
    return {part for name in named for prefix in prefixes for part in with_packages(prefix + name)}


def with_packages(module: str) -> list[str]:
    """Return ["a", "a.b"] for "a.b"."""
    parts = module.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def main_runs_again() -> bool:
    """Whether stock spawn's workers import `__main__`. They skip a package's `__main__.py`."""
    main = vars(sys.modules["__main__"])
    name = getattr(main.get("__spec__"), "name", None)
    if name is not None:
        return bool(name.rpartition(".")[2] != "__main__")
    return str(main.get("__file__", "<"))[0] != "<"


def is_being_imported(module: str) -> bool:
    """Whether a module's top level is running, outside any main guard."""
    return any(module in stack for stack in list(_import_stacks.values()))


def _observe_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    is_library = spec.origin is None or ownership.is_library_file(spec.name, spec.origin)
    return contextlib.nullcontext() if is_library else _importing(spec.name)


@contextlib.contextmanager
def _importing(module: str) -> Iterator[None]:
    stack = _import_stacks.setdefault(threading.get_ident(), [])
    environments.setdefault(module, Environment.current())
    with contextlib.ExitStack() as at_end:
        if not stack:
            at_end.callback(_stamp_opened_files)
            if is_frozen.value:
                at_end.enter_context(_attributing_changes(module))
            if sys.gettrace() is None:  # Another thread is importing.
                sys.settrace(_trace)
                at_end.callback(_stop_tracing)
        stack.append(module)
        at_end.callback(stack.pop)
        yield


def _stamp_opened_files() -> None:
    new = [path for path in effects.values() if path and path not in file_stamps]
    file_stamps.update({path: file_stamp(path) for path in new})


def _stop_tracing() -> None:
    if sys.gettrace() is _trace:
        sys.settrace(None)


def _await_main(frame: FrameType, _event: str, _argument: object) -> _FrameTracer | None:
    """The first trace function: waits for the top level of `__main__` to begin."""
    if frame.f_code.co_name != "<module>" or frame.f_globals is not vars(sys.modules["__main__"]):
        return None
    sys.settrace(_trace)
    if not main_runs_again():
        freeze()
        return _FrameTracer(frame)
    return _MainTracer(frame)


class _FrameTracer:
    """Traces the lines of a frame of the user's."""

    def __init__(self, frame: FrameType) -> None:
        self._watcher = statements.FrameWatcher(frame)

    def __call__(self, frame: FrameType, event: str, _argument: object) -> _FrameTracer:
        if event == "line":
            _note_call(frame)
        stack = _import_stacks.get(threading.get_ident(), [])
        if is_frozen.value:
            try:
                self._watcher.see(frame, event, stack)
            except Exception as error:
                _error_handlers[0](error)
        return self


class _MainTracer(_FrameTracer):
    """Traces the top level of `__main__`. Each stretch outside a main guard counts as an import."""

    def __init__(self, frame: FrameType) -> None:
        super().__init__(frame)
        self._source = source = source_at(frame.f_code.co_filename)
        unguarded = (s.lineno for s in source.statements if not source.is_guarded(s.lineno))
        self._last_unguarded = max(unguarded, default=0)
        self._stretch: contextlib.ExitStack | None = None
        self._begin_stretch({})

    def __call__(self, frame: FrameType, event: str, argument: object) -> _FrameTracer:
        if event == "line" and not self._source.is_guarded(frame.f_lineno):
            if self._stretch is None and frame.f_lineno <= self._last_unguarded:
                self._begin_stretch(frame.f_globals)
        elif event == "line" and self._stretch is not None:
            self._stretch.close()
            self._stretch = None
            if not is_frozen.value:
                freeze()
        return super().__call__(frame, event, argument)

    def _begin_stretch(self, namespace: dict[str, Any]) -> None:
        self._stretch = contextlib.ExitStack()
        self._stretch.enter_context(_importing("__main__"))
        ids = {name: id(value) for name, value in namespace.items()}

        def record_what_was_bound() -> None:
            _record_globals("__main__", [k for k, v in namespace.items() if ids.get(k) != id(v)])

        if "__main__" in records:
            self._stretch.callback(record_what_was_bound)


def _trace(frame: FrameType, _event: str, _argument: object) -> _FrameTracer | None:
    """The trace function, which every call meets. It picks the frames whose lines matter."""
    code = frame.f_code
    is_users = _is_users_file.get(code.co_filename)
    if is_users is None:
        is_users = _is_users_file[code.co_filename] = user_code.has_frame(frame)
    if not is_users:
        return None
    is_importing = bool(_import_stacks.get(threading.get_ident()))
    may_have_effect = is_importing and not _EFFECT_WORDS.isdisjoint(code.co_names)
    is_wanted = may_have_effect or (is_frozen.value and statements.has_actions(frame))
    return _FrameTracer(frame) if is_wanted else None


def _note_call(frame: FrameType) -> None:
    kind = _effects_by_line(frame.f_code.co_filename).get(frame.f_lineno)
    stack = _import_stacks.get(threading.get_ident())
    if kind is not None and stack and user_code.has_frame(frame):
        effects.setdefault(Effect(stack[-1], kind, user_code.site_of(frame)), "")


@functools.cache
def _effects_by_line(path: str) -> dict[int, int]:
    """Return the kind of effect that a file's calls have. A `print` counts only on stdout."""
    source, kinds = source_at(path), {}
    for call in source.nodes(ast.Call):
        if last_word(call.func) in _EFFECT_WORDS and not source.is_guarded(call.lineno):
            kind = _EFFECT_OF_CALL.get(ast.unparse(call.func))
            if last_word(call.func) in _FOLDER_MAKERS and _fails_if_folder_exists(call, source):
                kind = MAKES_FOLDER
            files = [ast.unparse(word.value) for word in call.keywords if word.arg == "file"]
            # The line of a lambda or a one-line def also runs when the function is only defined.
            function = source.function_around(call)
            may_only_define = isinstance(function, ast.Lambda) or (
                function is not None and function.lineno == call.lineno
            )
            if kind is not None and files in ([], ["sys.stdout"]) and not may_only_define:
                kinds[call.lineno] = kind
    return kinds


def _fails_if_folder_exists(call: ast.Call, source: Source) -> bool:
    has_exist_ok = any(word.arg == "exist_ok" for word in call.keywords) or len(call.args) > 2
    is_conditional = any(isinstance(n, ast.If | ast.Try | ast.With) for n in source.ancestors(call))
    is_always_new = not {"mkdtemp", "TemporaryDirectory", "rmtree"}.isdisjoint(source.words)
    return not (has_exist_ok or is_conditional or is_always_new)


def _note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
    """The audit hook. The arguments of the event "open" are the path, the mode and the flags."""
    if event != "open" or not isinstance(arguments[0], str) or arguments[0] == os.devnull:
        return
    path, flags = arguments[0], arguments[2]
    statements.files_written.value += bool(flags & os.O_CREAT) and "__pycache__" not in path
    if not (stack := _import_stacks.get(threading.get_ident())):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not user_code.has_frame(frame):
        if user_code.package_of(frame) in _OPEN_THEIR_OWN_FILES:
            return
        frame = frame.f_back
    kind = OVERWRITES if flags & os.O_TRUNC else READS
    if flags & (os.O_APPEND | os.O_EXCL):
        kind = APPENDS
    is_log = kind == APPENDS and sys._getframe(1).f_globals.get("__name__") == "logging"
    if frame is not None and not is_log and (kind != READS or not os.path.isabs(path)):
        effect = Effect(stack[-1], kind, user_code.site_of(frame), path)
        effects.setdefault(effect, os.path.abspath(path))


def missing_main_guard() -> Finding | None:
    """Return a finding if the line that is starting a process would run in a worker's import."""
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = list(filter(user_code.has_frame, user_code.callers(innermost)))
    for frame in frames:
        source = source_at(frame.f_code.co_filename)
        if source.is_guarded(frame.f_lineno) or not source.lines:
            return None
        if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == "__main__":
            break
    else:
        return None
    if not main_runs_again():
        return None
    top = next(frame for frame in frames if frame.f_code.co_name == "<module>")
    text = source_at(top.f_code.co_filename).lines[top.f_lineno - 1].strip()
    message = (
        "This line starts workers, and has no main guard. Under spawn each worker imports the"
        " program, gets here, and fails to start workers of its own."
    )
    advice = "Leave only imports and definitions at the top level, and put the rest under a guard."
    rewrite = Rewrite(advice, use=f'if __name__ == "__main__":\n    ...\n    {text}')
    site, module = user_code.site_of(top), str(top.f_globals["__name__"])
    finding = Finding(Code.NO_GUARD, site, module, message, rewrite, subject="guard")
    return finding.with_site("started", user_code.site_of(frames[0]))

"""Follows the program's imports: where they end, and what they do outside the process."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any, NamedTuple

from .. import _state
from .._compat import imports
from .._inspect import source_files
from . import baseline, scope
from .findings import Code, Finding, Rewrite, Site

PRINTS, APPENDS, OVERWRITES, READS, HOOKS, SEEDS, MAKES, REMOVES = range(8)
_CALLS = {"print": PRINTS, "sys.stdout.write": PRINTS, "input": PRINTS}
_CALLS |= {"atexit.register": HOOKS, "random.seed": SEEDS}
_CALLS |= {"shutil.rmtree": REMOVES, "os.remove": REMOVES}
_FOLDER_MAKERS = {"mkdir", "makedirs"}
_SIGNS = {call.rpartition(".")[2] for call in _CALLS} | _FOLDER_MAKERS


class Effect(NamedTuple):
    """Something that the top level of a module does."""

    module: str
    kind: int
    site: Site
    path: str = ""


effects: dict[Effect, str] = _state.own({})  # With the absolute path, where there is one.
stamps: dict[str, object] = _state.own(
    {}
)  # Of the files that an import has written, when it had ended.
_importing: dict[int, list[str]] = _state.own({})  # By thread, innermost last.


def main_runs_again() -> bool:
    """Whether stock spawn's workers import `__main__`."""
    main = vars(sys.modules["__main__"])
    name = getattr(main.get("__spec__"), "name", None)
    if name is not None:
        return bool(name.rpartition(".")[2] != "__main__")
    return str(main.get("__file__", "<"))[0] != "<"


def follow(*, from_start: bool) -> None:
    """Begin. `from_start` says that `__main__` is yet to run."""
    imports.observers.append(_observe)
    sys.addaudithook(_hear)
    if from_start:
        sys.settrace(_await_main)
    else:
        baseline.fix()


def under_way() -> set[str]:
    """Return the modules whose top level is running, outside any guard."""
    return {name for stack in list(_importing.values()) for name in stack}


def _observe(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    is_own = spec.origin is not None and scope.is_own_file(spec.name, spec.origin)
    return _import(spec.name) if is_own else contextlib.nullcontext()


@contextlib.contextmanager
def _import(name: str) -> Iterator[None]:
    stack = _importing.setdefault(threading.get_ident(), [])
    baseline.process_environment.setdefault(name, baseline.Surroundings.current())
    with contextlib.ExitStack() as undo:
        if not stack:
            undo.callback(_stamp_files)
            if baseline.is_fixed.value:
                undo.enter_context(baseline.importing(name))
            if sys.gettrace() is None:  # A debugger's, or coverage's, matters more.
                sys.settrace(_trace)
                undo.callback(_stop_tracing)
        stack.append(name)
        undo.callback(stack.pop)
        yield


def _stamp_files() -> None:
    stamps.update(
        {path: baseline.stamp(path) for path in effects.values() if path and path not in stamps}
    )


def _stop_tracing() -> None:
    if sys.gettrace() is _trace:
        sys.settrace(None)


def _await_main(frame: FrameType, _event: str, _argument: object) -> Any:
    if frame.f_code.co_name != "<module>" or frame.f_globals is not vars(sys.modules["__main__"]):
        return None
    if not main_runs_again():
        sys.settrace(None)
        baseline.fix()
        return None
    sys.settrace(_trace)
    return _Main(frame.f_code.co_filename)


class _Main:
    """Traces the top level of `__main__`, which goes in and out of its guards."""

    def __init__(self, path: str) -> None:
        source = source_files.file(path)
        self._guarded = source.guarded
        self._last = max({node.lineno for node in source.tree.body} - self._guarded, default=0)
        self._section: contextlib.ExitStack | None = None
        self._enter_section({})

    def __call__(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line" and frame.f_lineno not in self._guarded:
            if self._section is None and frame.f_lineno <= self._last:
                self._enter_section(frame.f_globals)
            _note_calls(frame)
        elif event == "line" and self._section is not None:
            self._section.close()
            self._section = None
            if not baseline.is_fixed.value:
                baseline.fix()
            if frame.f_lineno >= self._last:
                _stop_tracing()
        return self

    def _enter_section(self, namespace: dict[str, Any]) -> None:
        self._section = contextlib.ExitStack()
        self._section.enter_context(_import("__main__"))
        before = {name: id(value) for name, value in namespace.items()}

        def redraw_what_was_bound() -> None:
            baseline.redraw("__main__", [k for k, v in namespace.items() if before.get(k) != id(v)])

        if "__main__" in baseline.modules:
            self._section.callback(redraw_what_was_bound)


def _trace(frame: FrameType, event: str, _argument: object) -> Any:
    if event == "line":
        _note_calls(frame)
    elif _SIGNS.isdisjoint(frame.f_code.co_names) or not scope.is_own(frame.f_globals):
        return None
    return _trace


def _note_calls(frame: FrameType) -> None:
    kind = _calls_in(frame.f_code.co_filename).get(frame.f_lineno)
    stack = _importing.get(threading.get_ident())
    if kind is not None and stack and scope.is_own(frame.f_globals):
        effects.setdefault(Effect(stack[-1], kind, scope.site_of(frame)), "")


@functools.cache
def _calls_in(path: str) -> dict[int, int]:
    """Return the lines with an effect. What goes to stderr is taken for no result."""
    source, found = source_files.file(path), {}
    for node in source.parents:
        if isinstance(node, ast.Call) and source_files.last_word(node.func) in _SIGNS:
            files = [ast.unparse(word.value) for word in node.keywords if word.arg == "file"]
            kind = MAKES if _fails_next_time(node, source) else _CALLS.get(ast.unparse(node.func))
            is_in_lambda = isinstance(source.function_around(node), ast.Lambda)
            if kind is not None and files in ([], ["sys.stdout"]) and not is_in_lambda:
                found[node.lineno] = kind
    return {line: kind for line, kind in found.items() if line not in source.guarded}


def _fails_next_time(call: ast.Call, source: source_files.File) -> bool:
    is_careful = any(word.arg == "exist_ok" for word in call.keywords) or len(call.args) > 2
    is_careful |= any(
        isinstance(outer, ast.If | ast.Try | ast.With) for outer in source.around(call)
    )
    has_fresh_name = not {"mkdtemp", "TemporaryDirectory", "rmtree"}.isdisjoint(source.words)
    return source_files.last_word(call.func) in _FOLDER_MAKERS and not (
        is_careful or has_fresh_name
    )


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    stack = _importing.get(threading.get_ident()) if event == "open" else None
    if not stack or not isinstance(arguments[0], str) or arguments[0] == os.devnull:
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not scope.is_own(frame.f_globals):
        home = str(frame.f_globals.get("__name__")).partition(".")[0]
        if home in ("importlib", "spawnsafe", "tempfile", "_frozen_importlib", "_pytest"):
            return
        frame = frame.f_back
    flags = arguments[2]
    if flags & (os.O_APPEND | os.O_EXCL):
        kind = APPENDS
    else:
        kind = OVERWRITES if flags & os.O_TRUNC else READS
    is_log = sys._getframe(1).f_globals.get("__name__") == "logging"
    if frame is None or (kind, is_log) == (APPENDS, True):
        return
    if kind != READS or not os.path.isabs(arguments[0]):
        effect = Effect(stack[-1], kind, scope.site_of(frame), arguments[0])
        effects.setdefault(effect, os.path.abspath(arguments[0]))


# SECTION: Finds a start that a worker's own import of the program would reach again.


def missing() -> Finding | None:
    """Return the finding for a start that is happening now, if it has no guard."""
    main_thread = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [frame for frame in scope.callers(main_thread) if scope.is_own(frame.f_globals)]
    for frame in frames:
        source = source_files.file(frame.f_code.co_filename)
        if frame.f_lineno in source.guarded or not source.lines:
            return None
        if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == "__main__":
            break
    else:
        return None
    if not main_runs_again():
        return None
    top = next(one for one in frames if one.f_code.co_name == "<module>")
    text = source_files.file(top.f_code.co_filename).lines[top.f_lineno - 1].strip()
    finding = Finding(
        Code.NO_GUARD.value,
        scope.site_of(top),
        str(top.f_globals["__name__"]),
        "This line starts workers, and has no main guard. Under spawn each worker imports the"
        " program, gets here, and fails to start workers of its own.",
        Rewrite(
            "Leave only imports and definitions at the top level, and put the rest under a guard.",
            None,
            f'if __name__ == "__main__":\n    ...\n    {text}',
        ),
        subject="guard",
    )
    return finding.with_site("started", scope.site_of(frames[0]))

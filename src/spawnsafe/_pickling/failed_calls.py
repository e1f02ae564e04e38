"""Explains, in a worker, an error that compiled code has raised on being given a placeholder.

Compiled code checks an argument's type without using the argument. So the placeholder gets no
chance to raise, and the error reads like "must be a cdata pointer, not Placeholder". `annotate`
looks for placeholders among what the failed expression names. That is a guess, so it only adds a
note, and the error keeps its type and its message.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, MethodType, TracebackType
from typing import Any

from .. import _state
from .._compat import layout
from .._errors import NotCarriedError
from .._inspect import graph
from . import placeholder
from .placeholder import REAL_CLASS, Obstacle
from .recipes import Call

_MOST_PARTS, _MOST_ITEMS, _MOST_CAUSES = 500, 50, 8
_SIGNS = ("Placeholder", "<not carried", "without its compiled part")
_HEADING = "The failed call was given something that is not here.\nNotCarriedError: "
BATCH_FAILED = _state.Event()  # In the parent, as it loads the error of a DataLoader's batch.


def noting_errors(process: Any, *, is_loader: bool) -> None:
    """Have the errors of a process's `run` annotated, and those of a DataLoader's batches."""

    def run() -> None:
        del vars(process)["run"]
        with _noting_batch_errors() if is_loader else contextlib.nullcontext():
            try:
                process.run()
            except Exception as error:
                annotate(error)
                raise

    if "run" not in vars(process) and (is_loader or placeholder.any_made.value):
        vars(process)["run"] = run


@contextlib.contextmanager
def _noting_batch_errors() -> Iterator[None]:
    """torch catches a batch's error, and turns it into text in `ExceptionWrapper`."""
    wrapper = sys.modules["torch._utils"].ExceptionWrapper
    stock = wrapper.__init__

    def init(self: object, /, *args: Any, **kwargs: Any) -> None:
        if (error := sys.exc_info()[1]) is not None:
            annotate(error)
        stock(self, *args, **kwargs)
        vars(self)["_spawnsafe"] = Call(_tell_parent)

    wrapper.__init__ = init
    try:
        yield
    finally:
        wrapper.__init__ = stock


def _tell_parent() -> None:
    BATCH_FAILED.fire()


def annotate(error: BaseException) -> None:
    """Add to an error the path, cause and remedy of a placeholder that may have caused it."""
    if not placeholder.any_made.value:
        return
    cause: BaseException | None = error
    with contextlib.suppress(Exception):  # Nothing here may replace the program's own error.
        for _ in range(_MOST_CAUSES):
            if cause is None or isinstance(cause, NotCarriedError):
                return
            if (text := _explanation(cause)) is not None:
                placeholder.add_note(error, text, _HEADING)
                return
            cause = cause.__cause__ or cause.__context__


def _explanation(error: BaseException) -> str | None:
    text = " ".join(part for part in error.args if type(part) is str)
    is_certain = any(sign in text for sign in _SIGNS)
    for frame, offset in _frames(error.__traceback__):
        names = _names_at(frame.f_code, offset)
        if is_certain:  # The error may come from a type check in Python, some lines on.
            names = (*names, *frame.f_code.co_varnames, *frame.f_code.co_names)
        for value in _named_values(frame, names):
            if (obstacle := _obstacle_of(value, error, text)) is not None:
                return placeholder.message_for(obstacle, value)
        if not is_certain:
            break
    return None


def _obstacle_of(value: Any, error: BaseException, text: str) -> Obstacle | None:
    if placeholder.is_placeholder(value):
        return placeholder.obstacle_of(value)
    # Most expressions in a stand-in's methods name `self`, so the error must name its class too.
    is_stand_in = len(layout.class_dict(type(value)).get(REAL_CLASS, ())) > 1
    if is_stand_in and isinstance(error, TypeError) and type(value).__name__ in text:
        from . import stand_ins

        return stand_ins.obstacle_for(value, "the call")
    return None


def _frames(traceback: TracebackType | None) -> list[tuple[FrameType, int]]:
    """Return the frames from the innermost, less Cython's made-up ones and our own."""
    frames = []
    while traceback is not None:
        frame = traceback.tb_frame
        is_ours = str(frame.f_globals.get("__name__")).startswith("spawnsafe.")
        if not is_ours and not frame.f_code.co_filename.endswith((".pyx", ".pxi", ".pxd", ".c")):
            frames.append((frame, traceback.tb_lasti))
        traceback = traceback.tb_next
    return frames[::-1]


@functools.lru_cache(maxsize=64)
def _names_at(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return the names that the failed expression loads. Python 3.10 knows only its line."""
    import dis

    instructions = list(dis.get_instructions(code))
    failed = next((i for i in reversed(instructions) if i.offset <= offset), None)
    if failed is None or failed.opname in ("RAISE_VARARGS", "RERAISE"):
        return ()
    start, end = _span(code, failed)
    names: list[str] = []
    for instruction in instructions:
        first, last = _span(code, instruction)
        if instruction.opname.startswith("LOAD_") and start <= first and last <= end:
            loaded = instruction.argval  # A tuple for `LOAD_FAST_LOAD_FAST`.
            names += [n for n in (loaded if type(loaded) is tuple else [loaded]) if type(n) is str]
    return tuple(names)


_state.on(_state.AT_SNAPSHOT_END)(_names_at.cache_clear)


def _span(code: CodeType, instruction: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the line and column at which an instruction's source begins, and at which it ends."""
    if (at := getattr(instruction, "positions", None)) is not None:
        return (at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset or 0)
    lines = (n for start, end, n in code.co_lines() if start <= instruction.offset < end)
    line = next(lines, None) or 0
    return (line, 0), (line, 0)


def _named_values(frame: FrameType, names: tuple[str, ...]) -> Iterator[object]:
    """Yield the named variables, then their named attributes and their items, and so on."""
    scopes = (frame.f_locals, frame.f_globals)
    pending = [next(s[n] for s in scopes if n in s) for n in names if any(n in s for s in scopes)]
    for count, value in enumerate(pending):
        if count >= _MOST_PARTS:
            return
        yield value
        kind = type(value)
        if kind in (list, tuple):
            pending += value[:_MOST_ITEMS]
        elif kind is dict:
            keys = [name for name in names if name in value]
            pending += map(value.get, keys or list(value)[:_MOST_ITEMS])
        elif kind is functools.partial:
            pending += (value.args, value.keywords)
        elif kind is MethodType:
            pending.append(value.__self__)
        elif not placeholder.is_placeholder(value):
            classes = layout.class_field(value if issubclass(kind, type) else kind, "__mro__")
            tables = [dict(graph.attributes(value)), *map(layout.class_dict, classes)]
            pending += (table[name] for table in tables for name in names if name in table)

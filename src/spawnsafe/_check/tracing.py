"""Traces a worker, and shows the watches each line of the program's that it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from .._cpython import imports, kinds
from . import buffers, following, scope, settings, uses
from .findings import Code, Finding, Rewrite, Site
from .following import UNKNOWN, Trail
from .setting_watch import SettingWatch
from .slot_watch import SlotWatch
from .watches import Watches

# A line is judged the first few times that it runs, and for longer if it comes near a slot.
_LOOKS, _CLOSE_LOOKS = 4, 2000
# So many lines of one function are traced. Then all its others are judged as if they had run.
_MOST_LINES = 50_000
_FILLERS = {"fill", "sort", "put", "itemset", "partition"}


class _Function:
    """What is known of one piece of code."""

    def __init__(self, code: CodeType, lines: dict[int, uses.Line] | None, is_own: bool) -> None:
        self.code = code
        self.lines = lines
        self.is_own = is_own
        self.looks: dict[int, float] = {}
        self.allowance = _MOST_LINES


class Tracer:
    """`report` gets each finding, and `fail` any error of ours."""

    def __init__(
        self,
        watched: Watches,
        process: object,
        report: Callable[[Finding], None],
        fail: Callable[[Exception], None],
    ) -> None:
        self._put, self._fail = report, fail
        self._watched = watched
        self._slots = SlotWatch(self._report)
        self._settings = SettingWatch(watched.settings, self._report)
        self._arrays = [(buffers.extent(array), finding) for array, finding in watched.arrays]
        self._calls = {id(_code_of(function)): finding for function, finding in watched.calls}
        first = (
            v for k, v in kinds.direct_parts(process) if k in ("initializer", "worker_init_fn")
        )
        self._setting_up = {id(_code_of(function)) for function in first}
        self._functions: dict[int, _Function] = {}
        self._modules: set[str] = set()
        for slot in watched.slots:
            imports.when_imported(slot.start[0] or "sys", functools.partial(self._slots.add, slot))
        for module in watched.modules:
            self._arrive(module)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Trace this thread, and those that it starts."""
        before = sys.gettrace(), threading.gettrace()
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before[0])
            threading.settrace(before[1])

    def _report(self, finding: Finding, frame: FrameType) -> None:
        self._put(finding.with_site("used", _site_in_worker(frame)))

    def _arrive(self, module: str) -> None:
        """Note that a spawned worker would have imported a module by now."""
        if module not in self._modules:
            self._modules.add(module)
            self._slots.dismiss(lambda slot: module in slot.cured_by)
            for one in list(self._settings.open.values()):
                if module in one.cured_by:
                    del self._settings.open[one.name]
            for modules, finding in self._watched.imports:
                if module in modules:
                    self._put(finding)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        try:
            function = self._functions.get(id(frame.f_code)) or self._meet(frame)
            if self._settings.open:
                self._settings.see_depth(frame)
                if function.code.co_name in self._settings.functions:
                    self._settings.see_call(frame)
            return self._on_line if function.lines and function.allowance > 0 else None
        except Exception as error:
            self._fail(error)
            return None

    def _meet(self, frame: FrameType) -> _Function:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_traced = is_own = scope.is_own(frame.f_globals)
        if is_own:
            self._arrive(module)
        elif self._slots.libraries and module.partition(".")[0] != "spawnsafe":
            tops = {name.partition(".")[0] for name in self._slots.libraries}
            is_kin = module.partition(".")[0] in tops
            is_traced = is_kin and not self._slots.words.isdisjoint(code.co_names)
            is_traced |= module in self._slots.libraries
        self._settings.see_constants(frame)
        if id(code) in self._calls:
            self._report(self._calls.pop(id(code)), frame)
        lines = (
            uses.of_file(code.co_filename)
            if is_traced and code.co_flags & inspect.CO_OPTIMIZED
            else None
        )
        function = self._functions[id(code)] = _Function(code, lines, is_own)
        return function

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        try:
            function = self._functions[id(frame.f_code)]
            function.allowance -= 1
            if event == "line" and function.looks.get(frame.f_lineno, 0) < _LOOKS:
                self._judge(function, frame.f_lineno, frame)
            elif event == "return" and function.allowance > _MOST_LINES - _CLOSE_LOOKS:
                self._settings.see_streams(frame)
            if function.allowance == 0:
                numbers = {line for _, _, line in function.code.co_lines() if line}
                for number in sorted(numbers.difference(function.looks)):
                    self._judge(function, number, frame)
            if function.allowance <= 0:
                frame.f_trace_lines = False
        except Exception as error:
            self._fail(error)
        return self._on_line

    def _judge(self, function: _Function, number: int, frame: FrameType) -> None:
        line = (function.lines or {}).get(number)
        if line is None:
            function.looks[number] = _LOOKS
            return
        if function.is_own:
            self._judge_words(line, frame)
        is_setting_up = any(id(one.f_code) in self._setting_up for one in scope.callers(frame))
        is_near = False
        for use in line.uses:
            if _belongs_to(use, frame.f_code):
                trail = following.follow(use, frame)
                is_near |= self._slots.see(use, trail, frame, is_setting_up)
                self._judge_values(use, trail, frame)
        look = _LOOKS / _CLOSE_LOOKS if is_near else 1
        function.looks[number] = function.looks.get(number, 0) + look

    def _judge_words(self, line: uses.Line, frame: FrameType) -> None:
        for name in line.imports:
            parts = name.split(".")
            for end in range(len(parts)):
                self._arrive(".".join(parts[: end + 1]))
        self._settings.see_words(line.words, frame)
        self._slots.dismiss(lambda slot: slot.setters & line.words)
        self._slots.see_loose(line.loose, frame)
        if "seed" in line.words:
            self._watched.draws.clear()
        values = (UNKNOWN if use is None else following.value_of(use, frame) for use in line.hashed)
        if self._watched.hashes and any(map(_holds_text, values)):
            self._put(_hash_finding(scope.site_of(frame)))

    def _judge_values(self, use: uses.Use, trail: Trail, frame: FrameType) -> None:
        keys = [key for _, key in use.steps]
        if (
            trail.values[0] is sys.modules.get("random")
            and keys[:1]
            and keys[0] in settings.RANDOM_DRAWS
        ):
            while self._watched.draws:
                self._report(self._watched.draws.pop(), frame)
        place = next(
            (at for at, v in reversed(list(enumerate(trail.values))) if buffers.is_array(v)), None
        )
        if place is not None and self._arrays and _is_write(use, use.steps[place:]):
            written = buffers.extent(trail.values[place])
            for pair in self._arrays:
                if buffers.overlap(written, pair[0]):
                    self._report(pair[1], frame)
                    break
            self._arrays = [pair for pair in self._arrays if not buffers.overlap(written, pair[0])]


def _belongs_to(use: uses.Use, code: CodeType) -> bool:
    """A line may also hold a lambda or a comprehension, which runs as code of its own."""
    return any(
        use.root in names
        for names in (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    )


def _is_write(use: uses.Use, steps: tuple[tuple[str, object], ...]) -> bool:
    """Whether some steps from an array write to its memory."""
    if use.is_called() and steps[1:]:
        method = str(use.method())
        is_in_place = method[-1:] == "_" and method[0] != "_"
        return method in _FILLERS or (
            is_in_place and method not in ("requires_grad_", "share_memory_")
        )
    is_item = bool(steps) and steps[-1][0] != uses.ATTRIBUTE
    return (use.mode == uses.STORE and is_item) or (
        use.mode == uses.CHANGE and (is_item or not steps)
    )


def _holds_text(value: Any) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return any(map(_holds_text, value))
    return value is UNKNOWN or type(value) is str or type(value) is bytes


def _hash_finding(site: Site) -> Finding:
    return Finding(
        Code.STRING_HASH.value,
        site,
        "hash",
        "Worker code calls hash() on text. Under spawn, each process hashes text in its own way.",
        Rewrite(
            "Use a hash that is the same everywhere.", "import zlib", "zlib.crc32(text.encode())"
        ),
        ("the same in all processes", "another in each"),
    )


def _code_of(function: Any) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def _site_in_worker(frame: FrameType) -> Site | None:
    """After a fork, the frames that started the worker are still on its stack."""
    for one in scope.callers(frame):
        if scope.is_own(one.f_globals):
            return scope.site_of(one) if one.f_trace is not None or one is frame else None
    return None

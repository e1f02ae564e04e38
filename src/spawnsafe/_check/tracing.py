"""Traces a worker, and shows the watches each line of the program's that it runs."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from .. import _state
from .._compat import imports, layout, pools
from .._compat.layout import namespace_of
from .._libraries import paths
from . import findings, fingerprints, origins, scope, settings, variables
from .findings import Changed, Code, Finding, Rewrite, Site, Slot, Watches
from .variables import UNKNOWN, Hop, Trail, Use

# SECTION: In a worker, decides whether a line depends on a place that would hold something else.


_CHANGERS = origins.MUTATORS | origins.RESETTERS


class SlotWatch:
    """Each slot is settled once: it is reported, or the worker is seen to set it itself."""

    def __init__(self, report: Callable[[Finding, FrameType], None]) -> None:
        self.words: set[object] = set()  # Those by which code can get to a slot.
        self.libraries: set[str] = set()  # The modules that have slots.
        self._report = report
        self._open: dict[int, Slot] = {}
        self._at: dict[Hop, list[Slot]] = collections.defaultdict(list)
        self._through: dict[Hop, list[Slot]] = collections.defaultdict(list)
        self._within: dict[int, list[Slot]] = collections.defaultdict(list)
        self._aliased: dict[int, Slot] = {}
        self._sides: dict[int, set[tuple[bool, bool]]] = collections.defaultdict(set)
        self._kept: list[object] = []

    def add(self, slot: Slot) -> None:
        """Find a slot in this process. One that is not here cannot be used."""
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            holders = _holders(slot)
            self._kept.append(holders)
            self._open[id(slot)] = slot
            hops = [variables.hop_for(*pair) for pair in zip(holders, slot.route, strict=True)]
            self._at[hops[-1]].append(slot)
            for hop, holder in zip(hops, holders, strict=True):
                self._through[hop].append(slot)
                self._within[id(holder)].append(slot)
            if slot.when == findings.ALIAS:
                self._aliased[id(namespace_of(holders[0])[slot.route[0][1]])] = slot
            self.words.update(hop[2] for hop in hops)
            if slot.is_in_library:
                self.words.update(key for _, key in slot.start[1:] if type(key) is str)
                self.libraries.add(slot.start[0])

    def dismiss(self, is_cured: Callable[[Slot], object]) -> None:
        """Settle the slots that turn out to be right under spawn too."""
        self._close([slot for slot in self._open.values() if is_cured(slot)])

    def _close(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self._open.pop(id(slot), None)

    def _still_open(self, slots: Iterable[Slot], trail: Trail) -> list[Slot]:
        return [s for s in slots if id(s) in self._open and (trail.is_global or not s.is_sent)]

    def see(self, use: Use, trail: Trail, frame: FrameType, is_setting_up: bool) -> bool:
        """Judge one use. Say whether it came near a slot, so that its line is worth more looks."""
        method, is_store = use.method(), use.mode == variables.STORE
        is_write = use.mode in (variables.STORE, variables.CHANGE) or method in _CHANGERS
        is_reset = method in origins.RESETTERS or (is_write and is_setting_up)
        self._see_aliases(trail, frame, is_write, is_reset)
        if is_store and not trail.rest:
            self._close(slot for hop in trail.last[:1] for slot in self._through.get(hop, ()))
        at = self._still_open((s for hop in trail.hops for s in self._at.get(hop, ())), trail)
        subject = _subject(trail, method)
        if (method or trail.rest) if is_write else _is_whole_use(use, subject, frame):
            inside = self._still_open(self._within.get(id(subject), ()), trail)
            at += (slot for slot in inside if slot.when == findings.READ or not is_write)
        read = [slot for slot in at if slot.when == findings.READ]
        hit = [slot for slot in at if slot.when == findings.TOUCH]
        if use.is_lazy and not any(slot.is_assigned for slot in at):
            self._close(slot for slot in read + hit if slot.finding.code != Code.MADE_AGAIN.value)
        elif is_reset or (is_store and trail.rest[:1] == ((variables.COMPUTED, None),)):
            self._close(read)
        elif not is_store and method not in origins.MUTATORS:
            hit += read
        if (use.mode == variables.COMPARE or type(subject) is object) and not use.steps[1:]:
            hit += (slot for slot in at if slot.when == findings.COMPARE)
        self._flag(hit, frame)
        return any(id(value) in self._within and not namespace_of(value) for value in trail.values)

    def see_loose(self, attributes: set[str], frame: FrameType) -> None:
        """Judge attributes of unknown objects, such as a new instance."""
        of_classes = (
            s for s in self._open.values() if s.finding.code == Code.CLASS_ATTRIBUTE.value
        )
        self._flag([slot for slot in of_classes if slot.route[-1][1] in attributes], frame)

    def _see_aliases(self, trail: Trail, frame: FrameType, is_write: bool, is_reset: bool) -> None:
        for slot in filter(None, (self._aliased.get(id(value)) for value in trail.values)):
            self._close([slot] * is_reset)
            sides = self._sides[id(slot)]
            sides.add((trail.is_global, is_write))
            if (not trail.is_global, True) in sides and not is_write:
                self._flag([slot], frame)

    def _flag(self, slots: list[Slot], frame: FrameType) -> None:
        for slot in slots:
            if self._open.pop(id(slot), None) is not None:
                self._report(slot.finding, frame)


def _holders(slot: Slot) -> list[Any]:
    if slot.start[0] is None:
        return [slot.start[1]]
    if slot.is_in_library:
        return [paths.follow(slot.start) if slot.start[1:] else sys.modules[slot.start[0]]]
    holders: list[Any] = [sys.modules[slot.start[0]]]
    for step in slot.route[:-1]:
        is_first = len(holders) == 1
        held = (
            namespace_of(holders[0])[step[1]]
            if is_first
            else dict(fingerprints.parts_of(holders[-1]))[step]
        )
        holders.append(held)
    return holders


def _subject(trail: Trail, method: object) -> Any:
    """Return the object that a line acts on: for a method's call, its owner."""
    values = trail.values
    if method is not None and len(trail.rest) == 1 and not namespace_of(values[-2]):
        is_held = len(trail.last) == 1 and not issubclass(type(values[-2]), type)
        return values[-1] if is_held else values[-2]
    if values[-1] is UNKNOWN and len(values) > 1 and trail.last[0][1]:  # A __getattr__ may answer.
        return values[-2] if layout.defining_class(type(values[-2]), "__getattr__") else UNKNOWN
    return values[-1]


def _is_whole_use(use: Use, subject: Any, frame: FrameType) -> bool:
    """Whether code that is not watched gets to see all that the subject holds."""
    method = use.method()
    if use.mode == variables.COMPARE:
        return False
    if use.mode == variables.PASS and not use.is_called():
        callee = use.callee and variables.value_of(use.callee, frame)
        is_blind = any(callee is one for one in (isinstance, type, super))
        if use.callee is None or is_blind or _is_watched_code(callee):
            return False
    if issubclass(type(subject), ModuleType | type):
        return False
    owner = layout.defining_class(type(subject), str(method)) if method else None
    if owner is not None:
        return not _is_watched_code(layout.class_dict(owner)[str(method)])
    return not use.is_called() or not scope.is_own_code(type(subject))


def _is_watched_code(obj: object) -> bool:
    return (type(obj) is FunctionType or issubclass(type(obj), type)) and scope.is_own_code(obj)


# SECTION: In a worker, decides whether its code depends on a setting that would be another.


_BY_NAME = {setting.name: setting for setting in settings.ALL}
_STREAMS = (settings.NUMPY_STREAM, settings.TORCH_STREAM)
_LAST_RESORT = ["StreamHandler(<stderr>)"]
_active: _state.Value[SettingWatch | None] = _state.Value(None)


class _Spy(type):
    """As a filter's message and category, it hears of each warning, and matches none."""

    text = ""

    def match(cls, text: str) -> bool:
        cls.text = text
        return True

    def __subclasscheck__(cls, category: type) -> bool:
        if _active.value is not None:
            _active.value.see_warning(cls.text, category, sys._getframe(1))
        return False


class _Listener(Warning, metaclass=_Spy):
    pass


class SettingWatch:
    """Each setting is settled once: it is reported, or the worker is seen to set it itself."""

    def __init__(
        self, changed: list[Changed], report: Callable[[Finding, FrameType], None]
    ) -> None:
        self.open = {one.name: one for one in changed}
        self._report = report
        self._calls = 0
        # The names of the functions whose calls are of interest.
        self.functions = {w for one in changed for w in _BY_NAME[one.name].uses.split()}
        self.functions |= {w for one in changed for w in _BY_NAME[one.name].getters.split()}
        self.functions |= {"isEnabledFor", *settings.SEEDERS.split()} if changed else set()
        if settings.SIGNALS in self.open:
            self._wrap_handlers(self.open[settings.SIGNALS])
        if settings.FILTERS in self.open:
            _active.value = self
            warnings.filters.insert(0, ("ignore", _Listener, _Listener, None, 0))  # type: ignore[attr-defined]

    def _wrap_handlers(self, one: Changed) -> None:
        """A trace would miss a handler that interrupts the tracer itself."""

        def handle(handler: Any, number: int, frame: FrameType | None) -> Any:
            self._flag(settings.SIGNALS, sys._getframe())
            return handler(number, frame)

        for name in (name for name in one.now if one.now[name] != one.fresh.get(name)):
            number = signal.Signals[name]
            signal.signal(number, functools.partial(handle, signal.getsignal(number)))

    def _flag(self, name: str, frame: FrameType) -> None:
        one = self.open.pop(name, None)
        if one is not None:
            self._report(one.finding, frame)

    def see_words(self, words: set[str], frame: FrameType) -> None:
        """Judge a line of the program's that is about to run."""
        self.see_streams(frame)
        for name in list(self.open):
            if not words.isdisjoint(_BY_NAME[name].setters.split()):
                del self.open[name]
            elif not words.isdisjoint(_BY_NAME[name].uses.split()):
                self._flag(name, frame)

    def see_streams(self, frame: FrameType) -> None:
        """A random stream that has moved, and was not seeded here, has been drawn from."""
        for name in _STREAMS:
            setting = _BY_NAME[name]
            if name in self.open and setting.is_loaded() and setting.value() != self.open[name].now:
                self._flag(name, frame)

    def see_depth(self, frame: FrameType) -> None:
        """Judge any call."""
        self._calls += 1
        if not self._calls % 16 and settings.RECURSION in self.open:
            try:
                sys._getframe(self.open[settings.RECURSION].fresh)
            except ValueError:
                return
            self._flag(settings.RECURSION, frame)

    def see_call(self, frame: FrameType) -> None:
        """Judge a call of one of `functions`."""
        code, home = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if (home, code.co_name) == ("logging", "isEnabledFor") and settings.LOGGING in self.open:
            self._see_record(frame)
        for name in list(self.open):
            setting = _BY_NAME[name]
            if name in _STREAMS and code.co_name in setting.setters.split() and home != "random":
                del self.open[name]
            elif home == setting.library and code.co_name in setting.uses.split():
                self._flag(name, frame)
            elif home == setting.library and code.co_name in setting.getters.split():
                self._see_key(self.open[name], frame)

    def see_constants(self, frame: FrameType) -> None:
        """Judge a function's first call. It may go to a table itself, as in `config["a"]["b"]`."""
        home = str(frame.f_globals.get("__name__")).partition(".")[0]
        for one in list(self.open.values()):
            if _BY_NAME[one.name].getters and home == _BY_NAME[one.name].library:
                texts = {value for value in frame.f_code.co_consts if type(value) is str}
                if any(texts.issuperset(key.split(".")) for key in _changed_keys(one)):
                    self._flag(one.name, frame)

    def _see_key(self, one: Changed, frame: FrameType) -> None:
        asked = tuple(value for value in frame.f_locals.values() if type(value) is str)
        if any(key.endswith(asked) for key in _changed_keys(one)):
            self._flag(one.name, frame)

    def _see_record(self, frame: FrameType) -> None:
        caller = next(f for f in scope.callers(frame) if f.f_globals.get("__name__") != "logging")
        logger, level = frame.f_locals["self"], frame.f_locals["level"]
        one = self.open[settings.LOGGING]
        fates = [_fate(setup, logger.name, level) for setup in (one.fresh, one.now)]
        if scope.is_own(caller.f_globals) and fates[0] != fates[1]:
            self._flag(settings.LOGGING, frame)

    def see_warning(self, text: str, category: type, frame: FrameType) -> None:
        """Only whether a warning raises changes a result."""
        one = self.open.get(settings.FILTERS)
        if one and _raises(one.fresh, text, category) != _raises(one.now, text, category):
            self._flag(settings.FILTERS, frame)


def _changed_keys(one: Changed) -> list[str]:
    return [key for key in {*one.now, *one.fresh} if one.now.get(key) != one.fresh.get(key)]


def _fate(setup: dict[str, Any], name: str, level: int) -> list[str] | None:
    """Return the handlers that a record would reach, or None if it would not be made."""
    parts = [] if name == "root" else name.split(".")
    chain = [setup.get(".".join(parts[:end]), (0, [])) for end in range(len(parts), -1, -1)]
    if level < next((least for least, _ in chain if least), 0):
        return None
    return [handler for _, handlers in chain for handler in handlers] or _LAST_RESORT


def _raises(filters: list[Any], text: str, category: type) -> bool:
    bases = {base.__name__ for base in category.__mro__}
    for action, message, name, module in filters:
        if name in bases and re.match(message, text, re.I) and (action == "error" or not module):
            return bool(action == "error")
    return False


# A line is judged the first few times that it runs, and for longer if it comes near a slot.
_LOOKS, _CLOSE_LOOKS = 4, 2000
# So many lines of one function are traced. Then all its others are judged as if they had run.
_MOST_LINES = 50_000
_FILLERS = {"fill", "sort", "put", "itemset", "partition"}


class _Function:
    """What is known of one piece of code."""

    def __init__(
        self, code: CodeType, lines: dict[int, variables.Line] | None, is_own: bool
    ) -> None:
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
        self._arrays = [(fingerprints.extent(array), finding) for array, finding in watched.arrays]
        self._calls = {id(_code_of(function)): finding for function, finding in watched.calls}
        first = (
            v
            for k, v in pools.target_and_arguments(process)
            if k in ("initializer", "worker_init_fn")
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
            variables.of_file(code.co_filename)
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
                trail = variables.follow(use, frame)
                is_near |= self._slots.see(use, trail, frame, is_setting_up)
                self._judge_values(use, trail, frame)
        look = _LOOKS / _CLOSE_LOOKS if is_near else 1
        function.looks[number] = function.looks.get(number, 0) + look

    def _judge_words(self, line: variables.Line, frame: FrameType) -> None:
        for name in line.imports:
            parts = name.split(".")
            for end in range(len(parts)):
                self._arrive(".".join(parts[: end + 1]))
        self._settings.see_words(line.words, frame)
        self._slots.dismiss(lambda slot: slot.setters & line.words)
        self._slots.see_loose(line.loose, frame)
        if "seed" in line.words:
            self._watched.draws.clear()
        values = (UNKNOWN if use is None else variables.value_of(use, frame) for use in line.hashed)
        if self._watched.hashes and any(map(_holds_text, values)):
            self._put(_hash_finding(scope.site_of(frame)))

    def _judge_values(self, use: variables.Use, trail: Trail, frame: FrameType) -> None:
        keys = [key for _, key in use.steps]
        if (
            trail.values[0] is sys.modules.get("random")
            and keys[:1]
            and keys[0] in settings.RANDOM_DRAWS
        ):
            while self._watched.draws:
                self._report(self._watched.draws.pop(), frame)
        place = next(
            (at for at, v in reversed(list(enumerate(trail.values))) if fingerprints.is_array(v)),
            None,
        )
        if place is not None and self._arrays and _is_write(use, use.steps[place:]):
            written = fingerprints.extent(trail.values[place])
            for pair in self._arrays:
                if fingerprints.overlap(written, pair[0]):
                    self._report(pair[1], frame)
                    break
            self._arrays = [
                pair for pair in self._arrays if not fingerprints.overlap(written, pair[0])
            ]


def _belongs_to(use: variables.Use, code: CodeType) -> bool:
    """A line may also hold a lambda or a comprehension, which runs as code of its own."""
    return any(
        use.root in names
        for names in (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    )


def _is_write(use: variables.Use, steps: tuple[tuple[str, object], ...]) -> bool:
    """Whether some steps from an array write to its memory."""
    if use.is_called() and steps[1:]:
        method = str(use.method())
        is_in_place = method[-1:] == "_" and method[0] != "_"
        return method in _FILLERS or (
            is_in_place and method not in ("requires_grad_", "share_memory_")
        )
    is_item = bool(steps) and steps[-1][0] != variables.ATTRIBUTE
    return (use.mode == variables.STORE and is_item) or (
        use.mode == variables.CHANGE and (is_item or not steps)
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

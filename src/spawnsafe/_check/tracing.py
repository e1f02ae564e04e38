"""Traces a worker, and reports each of its `Watches` on which a line turns out to depend.

`session.WorkerHook` runs this in the worker, which has the parent's state, so the program runs on
as usual. `Tracer` shows each line to `PlaceWatcher` and `SettingWatcher` just before it runs. A
watch is *open* until it is *flagged* (reported), or until the worker sets the value itself, as it
then would under stock spawn too. A *stream* is a library's global random generator.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from .. import _state
from .._compat import imports, interpreter, layout, pools
from .._compat.layout import namespace_of
from .._inspect import bytecode
from .._libraries import paths
from . import findings, fingerprints, fresh_import, settings, statements, user_code, variables
from .findings import Code, Finding, Rewrite, WatchedPlace, WatchedSetting, Watches
from .named_changes import NameWatcher
from .user_code import MUTATORS, RESETTERS
from .variables import CHANGE, STORE, UNKNOWN, AccessPath, Location, Use

Report = Callable[[Finding, FrameType], None]

# A line is examined the first 4 times that it runs. A line that reaches a container with a watched
# place may use another key each time, as in `CONFIG[name]`, and so is examined 2,000 times.
_EXAMINATIONS, _EXAMINATIONS_IF_NEAR = 4, 2000
# After this many traced lines in one function, its other lines are examined as if they had run.
_MOST_LINES = 50_000
_CALLS_PER_DEPTH_CHECK = 16  # Measuring the stack at every call would be slow.
_IN_PLACE_METHODS = {"fill", "sort", "put", "itemset", "partition"}  # Of a numpy array.
_RANDOM_DRAWS = {"rand", "randn", "randint", "random", "normal", "uniform", "choice", "shuffle"}
_RANDOM_DRAWS |= {"permutation", "getrandbits", "randrange", "sample", "choices", "gauss"}
_SETTINGS = {setting.name: setting for setting in settings.ALL}
_STREAMS = [setting.name for setting in settings.ALL if setting.is_stream]
_LAST_RESORT = ["StreamHandler(<stderr>)"]  # What `logging` uses if a record has no handler.
_HASH_FINDING = Finding(
    Code.STRING_HASH,
    findings.NOWHERE,
    "hash",
    "Worker code calls hash() on text. Under spawn, each process hashes text in its own way.",
    Rewrite("Use a hash that is the same everywhere.", "import zlib", "zlib.crc32(text.encode())"),
    ("the same in all processes", "another in each"),
)
_warning_watcher: _state.Value[SettingWatcher | None] = _state.Value(None)


class PlaceWatcher:
    """Decides whether a `Use` depends on a `WatchedPlace`."""

    def __init__(self, report: Report) -> None:
        self.words: set[object] = set()  # The names and keys by which code can get to a place.
        self.libraries: set[str] = set()  # The library modules that have places.
        self._report = report
        self._open: dict[int, WatchedPlace] = {}  # By id.
        # The places by the last step of their routes, by every step, and by every holder's id.
        self._at: dict[Location, list[WatchedPlace]] = collections.defaultdict(list)
        self._through: dict[Location, list[WatchedPlace]] = collections.defaultdict(list)
        self._within: dict[int, list[WatchedPlace]] = collections.defaultdict(list)
        self._holders: list[object] = []  # Kept alive, so that no other object gets their ids.
        self._aliased: dict[int, WatchedPlace] = {}  # The ALIAS places, by their values' ids.
        self._alias_writes: set[tuple[int, bool]] = set()  # A place's id, and `is_global`.

    def add(self, place: WatchedPlace) -> None:
        """Find a place in this process. A place that is missing here is ignored."""
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            holders = _holders_of(place)
            self._holders.append(holders)
            self._open[id(place)] = place
            locations = list(map(variables.location_of, holders, place.route))
            self._at[locations[-1]].append(place)
            for location, holder in zip(locations, holders, strict=True):
                self._through[location].append(place)
                self._within[id(holder)].append(place)
            if place.trigger == findings.ALIAS:
                self._aliased[id(namespace_of(holders[0])[place.route[0][1]])] = place
            self.words.update(location.key for location in locations)
            if place.library_path:
                self.words.update(key for _, key in place.library_path[1:] if type(key) is str)
                self.libraries.add(place.module)

    def close_if(self, is_harmless: Callable[[WatchedPlace], object]) -> None:
        self._close(list(filter(is_harmless, self._open.values())))

    def _close(self, places: Iterable[WatchedPlace]) -> None:
        for place in places:
            self._open.pop(id(place), None)

    def _flag(self, places: Iterable[WatchedPlace], frame: FrameType) -> None:
        for place in list(places):
            if self._open.pop(id(place), None) is not None:
                self._report(place.finding, frame)

    def _still_open(self, places: Iterable[WatchedPlace], path: AccessPath) -> list[WatchedPlace]:
        return [p for p in places if id(p) in self._open and (path.is_global or not p.is_sent)]

    def see(self, use: Use, path: AccessPath, frame: FrameType, is_initializer: bool) -> bool:
        """Examine one use. Return whether it has reached a container that holds a place."""
        method, is_store = use.method(), use.mode == STORE
        is_write = use.mode in (STORE, CHANGE) or method in MUTATORS or method in RESETTERS
        is_reset = method in RESETTERS or (is_write and is_initializer)
        self._see_aliases(path, frame, is_write, is_reset)
        if is_store and not path.rest:  # `CONFIG = ...` replaces all that is inside `CONFIG`.
            self._close(place for at in path.last[:1] for place in self._through.get(at, ()))
        reached = self._still_open((p for at in path.locations for p in self._at.get(at, ())), path)
        subject = _subject(path, method)
        if (method or path.rest) if is_write else _exposes_contents(use, subject, frame):
            inside = self._still_open(self._within.get(id(subject), ()), path)
            reached += (place for place in inside if place.trigger == findings.READ or not is_write)
        on_read = [place for place in reached if place.trigger == findings.READ]
        hit = [place for place in reached if place.trigger == findings.TOUCH]
        # Code like `if cache is None: cache = ...` would fill the place under stock spawn too.
        if use.is_lazy and not any(place.is_assigned for place in reached):
            self._close(place for place in on_read + hit if place.finding.code != Code.MADE_AGAIN)
        elif is_reset or (is_store and path.rest[:1] == ((variables.COMPUTED, None),)):
            self._close(on_read)
        elif not is_store and method not in MUTATORS:
            hit += on_read
        if (use.mode == variables.COMPARE or type(subject) is object) and not use.steps[1:]:
            hit += (place for place in reached if place.trigger == findings.COMPARE)
        self._flag(hit, frame)
        # A module is no such container, since code seldom reaches its globals by a varying key.
        return any(id(value) in self._within and not namespace_of(value) for value in path.values)

    def see_result_attributes(self, attributes: set[str], frame: FrameType) -> None:
        """Take `Model().size`, whose object is unknown, for a use of any class's `size`."""
        of_classes = (p for p in self._open.values() if p.finding.code == Code.CLASS_ATTRIBUTE)
        self._flag((place for place in of_classes if place.route[-1][1] in attributes), frame)

    def _see_aliases(
        self, path: AccessPath, frame: FrameType, is_write: bool, is_reset: bool
    ) -> None:
        """Flag a container that is written as a global and read as an argument, or the reverse."""
        for place in filter(None, (self._aliased.get(id(value)) for value in path.values)):
            if is_reset:
                self._close([place])
            elif is_write:
                self._alias_writes.add((id(place), path.is_global))
            elif (id(place), not path.is_global) in self._alias_writes:
                self._flag([place], frame)


def _holders_of(place: WatchedPlace) -> list[Any]:
    """Return, for each step of a place's route, this process's object from which it is taken."""
    if not place.module:
        return [place.argument]
    if place.library_path[1:]:
        return [paths.follow(place.library_path)]
    holders: list[Any] = [sys.modules[place.module]]
    for step in place.route[:-1]:
        if len(holders) == 1:
            holders.append(namespace_of(holders[0])[step[1]])
        else:
            holders.append(dict(fingerprints.parts_of(holders[-1]))[step])
    return holders


def _subject(path: AccessPath, method: object) -> Any:
    """Return the object that a use acts on: for the call of a method, the method's owner."""
    values = path.values
    if method is not None and len(path.rest) == 1 and not namespace_of(values[-2]):
        is_instance_attribute = len(path.last) == 1 and not issubclass(type(values[-2]), type)
        return values[-1] if is_instance_attribute else values[-2]
    if values[-1] is UNKNOWN and len(values) > 1 and path.last[0].is_attribute:
        return values[-2] if layout.defining_class(type(values[-2]), "__getattr__") else UNKNOWN
    return values[-1]


def _exposes_contents(use: Use, subject: Any, frame: FrameType) -> bool:
    """Whether untraced code gets to see all that the subject holds, as in `print(CONFIG)`."""
    method = use.method()
    if use.mode == variables.COMPARE:
        return False
    if use.mode == variables.PASS and not use.is_called():
        callee = use.callee and variables.value_of(use.callee, frame)
        sees_only_type = any(callee is builtin for builtin in (isinstance, type, super))
        if use.callee is None or sees_only_type or user_code.defines(callee):
            return False
    if issubclass(type(subject), ModuleType | type):
        return False
    owner = layout.defining_class(type(subject), str(method)) if method else None
    if owner is not None:
        return not user_code.defines(layout.class_dict(owner)[str(method)])
    return not use.is_called() or not user_code.defines(type(subject))


class _WarningListener(type):
    """Lets `_Listener`, as the message and the category of a filter, hear of each warning.

    `warnings` calls `message.match(text)`, and then `issubclass(..., category)`, which says no.
    """

    text = ""

    def match(cls, text: str) -> bool:
        cls.text = text
        return True

    def __subclasscheck__(cls, category: type) -> bool:
        if _warning_watcher.value is not None:
            _warning_watcher.value.see_warning(cls.text, category, sys._getframe(1))
        return False


class _Listener(Warning, metaclass=_WarningListener):
    pass


class SettingWatcher:
    """Decides whether the worker depends on a `WatchedSetting`."""

    def __init__(self, changed: list[WatchedSetting], report: Report) -> None:
        self.open = {watched.name: watched for watched in changed}
        self._report = report
        self._calls = 0
        self.functions = {"isEnabledFor", "put"}  # Names, for `see_call`.
        self.functions.update(*(_SETTINGS[name].setters.split() for name in _STREAMS))
        for name in self.open:
            self.functions.update(_SETTINGS[name].uses.split(), _SETTINGS[name].getters.split())
        if settings.SIGNALS in self.open:
            self._wrap_signal_handlers(self.open[settings.SIGNALS])
        if settings.FILTERS in self.open:
            _warning_watcher.value = self
            interpreter.warning_filters().insert(0, ("ignore", _Listener, _Listener, None, 0))

    def _wrap_signal_handlers(self, watched: WatchedSetting) -> None:
        """Tracing would miss a handler that interrupts the trace function itself."""

        def handle(handler: Any, number: int, frame: FrameType | None) -> Any:
            self._flag(settings.SIGNALS, sys._getframe())
            return handler(number, frame)

        for name in watched.now.keys() & _changed_keys(watched):
            number = signal.Signals[name]
            signal.signal(number, functools.partial(handle, signal.getsignal(number)))

    def _flag(self, name: str, frame: FrameType) -> None:
        if watched := self.open.pop(name, None):
            self._report(watched.finding, frame)

    def see_words(self, words: set[str], frame: FrameType) -> None:
        """Examine a line of the user's that is about to run."""
        self.see_streams(frame)
        for name in list(self.open):
            if not words.isdisjoint(_SETTINGS[name].setters.split()):
                del self.open[name]
            elif not words.isdisjoint(_SETTINGS[name].uses.split()):
                self._flag(name, frame)

    def see_streams(self, frame: FrameType) -> None:
        """Flag a stream whose state has changed. Seeding closes the watch, so this was a draw."""
        for name in _STREAMS:
            setting = _SETTINGS[name]
            if name in self.open and setting.is_loaded() and setting.value() != self.open[name].now:
                self._flag(name, frame)

    def see_depth(self, frame: FrameType) -> None:
        """Flag the recursion limit if the stack is deeper than a fresh import would allow."""
        self._calls += 1
        if not self._calls % _CALLS_PER_DEPTH_CHECK and settings.RECURSION in self.open:
            try:
                sys._getframe(self.open[settings.RECURSION].fresh)
            except ValueError:
                return
            self._flag(settings.RECURSION, frame)

    def see_call(self, frame: FrameType) -> None:
        """Examine a call of one of `functions`."""
        function, package = frame.f_code.co_name, user_code.package_of(frame)
        if (package, function) == ("logging", "isEnabledFor") and settings.LOGGING in self.open:
            self._see_log_record(frame)
        if (package, function) == ("multiprocessing", "put"):  # A compiled task may have drawn.
            self.see_streams(frame)
        for name in list(self.open):
            setting = _SETTINGS[name]
            if name in _STREAMS and function in setting.setters.split() and package != "random":
                del self.open[name]
            elif package == setting.library and function in setting.uses.split():
                self._flag(name, frame)
            elif package == setting.library and function in setting.getters.split():
                asked = tuple(value for value in frame.f_locals.values() if type(value) is str)
                if any(key.endswith(asked) for key in _changed_keys(self.open[name])):
                    self._flag(name, frame)

    def see_constants(self, frame: FrameType) -> None:
        """Flag option "a.b" if a library's function has "a" and "b", as in `config["a"]["b"]`."""
        for name, watched in list(self.open.items()):
            if _SETTINGS[name].getters and user_code.package_of(frame) == _SETTINGS[name].library:
                texts = {value for value in frame.f_code.co_consts if type(value) is str}
                if any(texts.issuperset(key.split(".")) for key in _changed_keys(watched)):
                    self._flag(name, frame)

    def _see_log_record(self, frame: FrameType) -> None:
        callers = user_code.callers(frame)
        caller = next(f for f in callers if f.f_globals.get("__name__") != "logging")
        name, level = frame.f_locals["self"].name, frame.f_locals["level"]
        watched = self.open[settings.LOGGING]
        fresh, now = (_handlers_for(setup, name, level) for setup in (watched.fresh, watched.now))
        if user_code.has_frame(caller) and fresh != now:
            self._flag(settings.LOGGING, frame)

    def see_warning(self, text: str, category: type, frame: FrameType) -> None:
        """Flag the filters only if they decide whether a warning raises."""
        filters = self.open.get(settings.FILTERS)
        if filters and _raises(filters.fresh, text, category) != _raises(
            filters.now, text, category
        ):
            self._flag(settings.FILTERS, frame)


def _changed_keys(watched: WatchedSetting) -> set[str]:
    now, fresh = watched.now, watched.fresh
    return {key for key in {*now, *fresh} if now.get(key) != fresh.get(key)}


def _handlers_for(setup: dict[str, Any], logger: str, level: int) -> list[str] | None:
    """Return the handlers that a log record would reach, or None if it would not be made."""
    parts = [] if logger == "root" else logger.split(".")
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


class _TracedCode:
    """What is known of one code object. `lines` is empty if it is not traced line by line."""

    def __init__(self, code: CodeType, lines: dict[int, variables.Line], is_users: bool) -> None:
        self.code = code
        self.lines = lines
        self.is_users = is_users
        self.examinations: dict[int, float] = {}  # By line.
        self.lines_left = _MOST_LINES


class Tracer:
    """A worker's trace function. `report` gets each finding, and `on_error` any error of ours."""

    def __init__(
        self,
        watches: Watches,
        process: object,
        report: Callable[[Finding], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._report, self._on_error = report, on_error
        self._watches = watches
        self._places = PlaceWatcher(self._report_use)
        self._settings = SettingWatcher(watches.settings, self._report_use)
        self._names = NameWatcher(watches.names, self._report_use)
        self._arrays = [(fingerprints.extent(array), finding) for array, finding in watches.arrays]
        self._calls = {id(_code_of(function)): finding for function, finding in watches.calls}
        given, labels = dict(pools.target_and_arguments(process)), ("initializer", "worker_init_fn")
        self._initializers = {id(_code_of(given[label])) for label in labels if label in given}
        # A library's function as the initializer, such as `django.setup`, sets that library up.
        initializers = (given.get(label) for label in labels)
        self._set_up = set(map(statements.package_of_value, filter(None, initializers)))
        self._traced: dict[int, _TracedCode] = {}  # By the id of the code.
        self._imported: set[str] = set()
        for place in watches.places:
            # "sys" is always imported, so a place in an argument is added at once.
            imports.when_imported(place.module or "sys", functools.partial(self._places.add, place))
        for module in watches.modules:
            self._note_import(module)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Trace this thread, and the threads that it starts."""
        before = sys.gettrace(), threading.gettrace()
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before[0])
            threading.settrace(before[1])

    def _report_use(self, finding: Finding, frame: FrameType) -> None:
        if user_code.package_of(frame) in self._set_up:
            return
        user = next(filter(user_code.has_frame, user_code.callers(frame)), None)
        # After a fork, the untraced frames that started the worker are still on its stack.
        if user is not None and (user.f_trace is not None or user is frame):
            finding = finding.with_site("used", user_code.site_of(user))
        self._report(finding)

    def _note_import(self, module: str) -> None:
        """Note that stock spawn's worker would have imported a module by now."""
        if module not in self._imported:
            self._imported.add(module)
            self._places.close_if(lambda place: module in place.set_by_imports)
            self._names.close_if(lambda watched: module in watched.set_by_imports)
            for name, watched in list(self._settings.open.items()):
                if module in watched.set_by_imports:
                    del self._settings.open[name]
            for modules, finding in self._watches.imports:
                if module in modules:
                    self._report(finding)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        try:
            traced = self._traced.get(id(frame.f_code)) or self._on_first_call(frame)
            if self._settings.open:
                self._settings.see_depth(frame)
                if traced.code.co_name in self._settings.functions:
                    self._settings.see_call(frame)
            return self._on_line if traced.lines and traced.lines_left > 0 else None
        except Exception as error:
            self._on_error(error)
            return None

    def _on_first_call(self, frame: FrameType) -> _TracedCode:
        """Choose to trace the user's functions, and a library's that may use a watched place."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package, libraries = user_code.package_of(frame), self._places.libraries
        is_traced = is_users = user_code.has_frame(frame)
        if is_users:
            self._note_import(module)
        elif package != "spawnsafe" and any(package == m.partition(".")[0] for m in libraries):
            is_traced = module in libraries or not self._places.words.isdisjoint(code.co_names)
        if not is_users and package != "spawnsafe":
            self._names.see_function(frame)
        self._settings.see_constants(frame)
        if id(code) in self._calls:
            self._report_use(self._calls.pop(id(code)), frame)
        is_function = code.co_flags & inspect.CO_OPTIMIZED  # Not the body of a module or class.
        lines = variables.lines_of(code.co_filename) if is_traced and is_function else {}
        traced = self._traced[id(code)] = _TracedCode(code, lines, is_users)
        return traced

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        try:
            traced = self._traced[id(frame.f_code)]
            traced.lines_left -= 1
            if event == "line" and traced.examinations.get(frame.f_lineno, 0) < _EXAMINATIONS:
                self._examine(traced, frame.f_lineno, frame)
            elif event == "return" and traced.lines_left > _MOST_LINES - _EXAMINATIONS_IF_NEAR:
                self._settings.see_streams(frame)  # The last line may have drawn.
            if traced.lines_left == 0:
                numbers = {line for _, _, line in traced.code.co_lines() if line}
                for number in sorted(numbers.difference(traced.examinations)):
                    self._examine(traced, number, frame)
            if traced.lines_left <= 0:
                frame.f_trace_lines = False
        except Exception as error:
            self._on_error(error)
        return self._on_line

    def _examine(self, traced: _TracedCode, number: int, frame: FrameType) -> None:
        line = traced.lines.get(number)
        if line is None:
            traced.examinations[number] = _EXAMINATIONS
            return
        if traced.is_users:
            self._examine_words(line, frame)
        is_initializer = any(id(f.f_code) in self._initializers for f in user_code.callers(frame))
        code, is_near = frame.f_code, False
        # A line may also hold a lambda or a comprehension, whose variables are in other code.
        used_globals = bytecode.read_globals(code) | bytecode.rebound(code)
        known = (used_globals, code.co_varnames, code.co_freevars, code.co_cellvars)
        for use in line.uses:
            if any(use.root in names for names in known):
                path = variables.follow(use, frame)
                is_near |= self._places.see(use, path, frame, is_initializer)
                self._examine_values(use, path, frame)
        weight = _EXAMINATIONS / _EXAMINATIONS_IF_NEAR if is_near else 1
        traced.examinations[number] = traced.examinations.get(number, 0) + weight

    def _examine_words(self, line: variables.Line, frame: FrameType) -> None:
        for name in line.imports:
            for module in fresh_import.with_packages(name):
                self._note_import(module)
        self._settings.see_words(line.words, frame)
        self._names.see_line(line, frame)
        self._places.close_if(lambda place: place.setters & line.words)
        self._places.see_result_attributes(line.result_attributes, frame)
        if "seed" in line.words:
            self._watches.draws.clear()
        values = (UNKNOWN if use is None else variables.value_of(use, frame) for use in line.hashed)
        if self._watches.hashes and any(map(_may_hold_text, values)):
            self._report(_HASH_FINDING._replace(site=user_code.site_of(frame)))

    def _examine_values(self, use: Use, path: AccessPath, frame: FrameType) -> None:
        """Look for a draw from the `random` module, and for a write to a watched array."""
        is_random = path.values[0] is sys.modules.get("random")
        if is_random and use.steps and use.steps[0][1] in _RANDOM_DRAWS:
            while self._watches.draws:
                self._report_use(self._watches.draws.pop(), frame)
        indexes = [i for i, value in enumerate(path.values) if fingerprints.is_array(value)]
        if indexes and self._arrays and _writes_to_array(use, use.steps[indexes[-1] :]):
            written = fingerprints.extent(path.values[indexes[-1]])
            hit = [pair for pair in self._arrays if fingerprints.overlap(written, pair[0])]
            if hit:
                self._report_use(hit[0][1], frame)
                self._arrays = [pair for pair in self._arrays if pair not in hit]


def _writes_to_array(use: Use, steps: tuple[variables.Step, ...]) -> bool:
    """Whether the steps that a use takes from an array write to its memory."""
    if use.is_called() and steps[1:]:
        method = str(use.method())
        if method in ("requires_grad_", "share_memory_"):
            return False
        return method in _IN_PLACE_METHODS or (method[-1:] == "_" and method[0] != "_")  # `add_`
    is_item = bool(steps) and steps[-1][0] != variables.ATTRIBUTE
    return (use.mode == STORE and is_item) or (use.mode == CHANGE and (is_item or not steps))


def _may_hold_text(value: Any) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return any(map(_may_hold_text, value))
    return value is UNKNOWN or type(value) is str or type(value) is bytes


def _code_of(function: Any) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)

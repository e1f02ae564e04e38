"""Finds out, in the parent, which of the user's statements has made each change to a library.

A library's state changes for two reasons: the program configures it, or it fills its own caches.
Only the first matters to a worker. Configuring takes a statement that is run for its effect, and
begins at something of a library's: `lib.set_level(2)`, `lib.level = 2`, `with lib.level(2):` or
`@lib.register`. `fresh_import` traces the program's lines. Before and after such a statement, this
module reads all that a snapshot would carry of libraries, and notes the differences in `changes`.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from .. import _adapters, _state
from .._adapters import registry
from .._compat import layout, mp, struct_access
from .._compat.interpreter import no_warnings
from .._compat.wrappers import Wrapper
from .._inspect import ownership, source_files
from .._inspect.source_files import last_word
from .._libraries import baseline, importing, recorded_calls, storage
from .._snapshot import library_state
from . import fingerprints, settings, user_code, variables
from .findings import Site

WHOLE = object()  # The key of a change to a list, a set or the like, whose items have no keys.
_SETTER = re.compile(
    r"(^|_)(set|register|add|enable|disable|use|config|(re)?configure|update|install|define|allow"
    r"|init|initialize|setup)(_|$)|^(set|register|add|enable|disable)[A-Z]|^(set|del)attr$"
)
# A line is examined up to 50 times, as it may be in a loop. A run with no effect counts as 25.
_MOST_RUNS, _IDLE_RUN = 50, 25
# `settings` knows better when a worker depends on what these libraries' adapters carry.
_IN_SETTINGS = {setting.library for setting in settings.ALL} - {"sys", "torch"}


class Action(NamedTuple):
    """What a statement that is run for its effect says in the source."""

    root: str  # The variable at which it begins.
    word: str  # The function that it calls, or the attribute or container that it assigns.
    is_call: bool
    lines: range  # Those that run before the effect is complete.
    is_block: bool  # Whether it is a `with`, whose first line runs again as the block ends.

    @property
    def is_explicit(self) -> bool:
        """Whether all that it changes is surely meant, and not a cache."""
        return not self.is_call or bool(_SETTER.search(self.word))


class Statement(NamedTuple):
    """One run of an `Action`."""

    action: Action
    site: Site
    package: str  # The top-level module of the root's value.
    imports: tuple[str, ...]  # The user's modules that were being imported.


class InBaseline(NamedTuple):
    """A place that Python can see: a key in an entry of the baseline."""

    number: int
    identity: object


class InC(NamedTuple):
    """A part of what an adapter reads, a recorded call, or an entry of `sys.modules`."""

    library: str
    label: object


class Change(NamedTuple):
    statement: Statement  # The last one to have changed the place.
    key: object
    before: object  # The value before the first one did.


class State(NamedTuple):
    rows: dict[int, tuple[storage.Row, storage.Row]]  # Of the entries that may have changed.
    in_c: dict[InC, fingerprints.Fingerprint]
    settings: dict[str, object]
    changes: dict[InBaseline | InC, Change]


changes: dict[InBaseline | InC, Change] = _state.container({})
sites_of_settings: dict[str, list[Site]] = _state.container({})  # What has changed each `Setting`.
files_written = _state.Value(0)  # How often the program has opened a file for writing.
_runs: Counter[Site] = _state.container(Counter())


@functools.cache
def actions_in(path: str) -> dict[int, Action]:
    """Return a file's statements that are run for their effect, by their first lines."""
    source, actions = source_files.source_at(path), {}
    for node in source.parents:
        for expression, is_call in _effects_of(node):
            named = _names_along(expression)
            if named and (is_call or named[1:] or isinstance(expression, ast.Subscript)):
                lines, is_block = _header_of(node), isinstance(node, ast.With)
                actions[lines.start] = Action(named[0], named[-1], is_call, lines, is_block)
    return actions


def _effects_of(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield node.value, True
    elif isinstance(node, ast.With):
        for item in node.items:
            word = last_word(getattr(item.context_expr, "func", item.context_expr))
            if item.optional_vars is None or _SETTER.search(word):
                yield item.context_expr, True
    elif isinstance(node, ast.Assign | ast.Delete):
        yield node.targets[0], False
    elif isinstance(node, ast.AugAssign):
        yield node.target, False
    elif decorators := getattr(node, "decorator_list", None):
        yield decorators[0], True


def _names_along(node: ast.AST) -> list[str]:
    """Return ["a", "b", "c"] for `a.b(x)[y].c`, and [] if there is no variable at the start."""
    if isinstance(node, ast.Name):
        return [node.id]
    if not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        return []
    start = _names_along(node.func if isinstance(node, ast.Call) else node.value)
    return [*start, node.attr] if start and isinstance(node, ast.Attribute) else start


def _header_of(node: Any) -> range:
    first = source_files.first_line(node) if hasattr(node, "decorator_list") else node.lineno
    is_with = isinstance(node, ast.With)
    return range(first, max(first + 1, node.body[0].lineno) if is_with else node.end_lineno + 1)


def package_of_value(value: object) -> str | None:
    """Return the top-level module of the library that a value is part of, if it is."""
    if type(value) is struct_access.LRU_CACHE:
        value = vars(value).get("__wrapped__")
    if issubclass(type(value), ModuleType):
        namespace = layout.namespace_of(value)
        module = "" if user_code.has_globals(namespace) else str(namespace.get("__name__"))
    elif ownership.is_definition(value):
        module = "" if user_code.defines(value) else ownership.defining_module(value)
    elif callable(value) and layout.is_native(type(value)):
        module = str(getattr(value, "__module__", None) or "")
    elif type(value) is Wrapper:
        module = value.__module__
    else:
        module = layout.module_name_of(type(value)) if id(value) in baseline.holders else ""
    return module.partition(".")[0] or None


class FrameWatcher:
    """Follows the lines of one frame of the user's, and reads the state around each `Action`."""

    def __init__(self, frame: FrameType) -> None:
        self._actions = actions_in(frame.f_code.co_filename)
        self._running: tuple[Statement, State, int] | None = None
        self._blocks: list[Statement] = []  # Those that have been entered.

    def see(self, frame: FrameType, event: str, imports: list[str]) -> None:
        if self._running is not None:
            if event == "line" and frame.f_lineno in self._running[0].action.lines:
                return
            self._end(*self._running)
        action = self._actions.get(frame.f_lineno) if event == "line" else None
        if self._blocks and action is self._blocks[-1].action:
            self._leave(self._blocks.pop())
        elif action is not None and _runs[site := user_code.site_of(frame)] < _MOST_RUNS:
            _runs[site] += _IDLE_RUN
            root = variables.value_of(variables.Use(action.root, (), variables.READ), frame)
            package = package_of_value(root)
            is_idle = package == "builtins" and not action.is_explicit  # As `print` is.
            if package and not is_idle and not mp.is_stock_or_ours(package):
                statement = Statement(action, site, package, tuple(imports))
                self._running = (statement, read_state(), files_written.value)
                self._blocks += [statement] * action.is_block

    def _leave(self, block: Statement) -> None:
        """Forget what a block has set in C. The call that undoes it would look like a change."""
        for place, change in list(changes.items()):
            if change.statement is block and isinstance(place, InC):
                del changes[place]

    def _end(self, statement: Statement, before: State, written: int) -> None:
        self._running = None
        after, word = read_state(), statement.action.word
        changed = [s for s in settings.ALL if before.settings[s.name] != after.settings[s.name]]
        known = [setting for setting in changed if word in setting.setters.split()]
        for setting in known:
            sites_of_settings.setdefault(setting.name, []).append(statement.site)
        # Other calls may be meant to write a file, as `np.save` is, or to draw random numbers.
        has_other_purpose = written != files_written.value and not statement.action.is_explicit
        if known or has_other_purpose or any(setting.is_stream for setting in changed):
            return
        differences = list(_differences(before, after))
        _runs[statement.site] -= (_IDLE_RUN - 1) * bool(differences)
        for place, key, old in differences:
            earlier = changes.get(place)
            if earlier is before.changes.get(place):  # Or else a statement within this one did it.
                changes[place] = Change(statement, key, old if earlier is None else earlier.before)


def has_actions(frame: FrameType) -> bool:
    """Whether a frame of the user's may still run a line that is to be examined."""
    path = frame.f_code.co_filename
    lines = _action_lines(frame.f_code, path)
    return any(_runs[path, line] < _MOST_RUNS for line in lines) and not importing.is_importing()


@functools.cache
def _action_lines(code: Any, path: str) -> set[int]:
    return actions_in(path).keys() & {line for _, _, line in code.co_lines()}


def read_state() -> State:
    with no_warnings():
        rows = {entry.number: entry.present() for entry in baseline.suspects()}
        in_c = read_state_in_c()
    values = {s.name: s.value() if s.is_loaded() else None for s in settings.ALL}
    return State(rows, in_c, values, changes.copy())


def read_state_in_c() -> dict[InC, fingerprints.Fingerprint]:
    return {place: fingerprints.take(value) for place, value in _state_in_c()}


def _state_in_c() -> Iterator[tuple[InC, object]]:
    _adapters.load()
    for number, adapter in enumerate(registry.built_in):
        if adapter.library not in _IN_SETTINGS and registry.is_imported(adapter.library):
            with contextlib.suppress(Exception):  # A snapshot warns of that.
                state = adapter.capture()
                parts = state.items() if type(state) is dict else [("", state)]
                yield from ((InC(adapter.library, (number, key)), part) for key, part in parts)
    for key, call in list(recorded_calls.calls.items()):
        yield InC(call.module, key), [*call.args, *call.kwargs.values()]
    for name, module in library_state.entries_made_by_hand().items():
        yield InC("sys.modules", name), module


def _differences(before: State, after: State) -> Iterator[tuple[InBaseline | InC, object, object]]:
    """Yield each place that has changed, with its key and its earlier value."""
    for number in before.rows.keys() | after.rows.keys():
        entry = baseline.Entry(number)
        old, new = (state.rows.get(number, entry.recorded) for state in (before, after))
        if not has_keys(entry):
            if not is_same(entry, old[1], new[1]):
                yield InBaseline(number, WHOLE), WHOLE, old[1]
        elif edit := entry.storage.edit_between(*old, *new):
            for key in [*(key for key, _ in edit.assigned), *edit.deleted]:
                if not is_same(entry, value_in(entry, old, key), value_in(entry, new, key)):
                    yield InBaseline(number, storage.identity(key)), key, value_in(entry, old, key)
    for place in before.in_c.keys() | after.in_c.keys():
        if before.in_c.get(place) != after.in_c.get(place):
            yield place, place.label, before.in_c.get(place)


def has_keys(entry: baseline.Entry) -> bool:
    how = entry.storage
    is_whole = isinstance(how, storage.Items | storage.CopiedState)
    return not is_whole and how is not storage.COMPILED_PARTS


def value_in(entry: baseline.Entry, rows: tuple[storage.Row, storage.Row], key: object) -> Any:
    """Return what an entry's rows have under a key, or `Empty`."""
    if key is WHOLE:
        return rows[1]
    identities = list(map(storage.identity, rows[0]))
    wanted = storage.identity(key)
    return rows[1][identities.index(wanted)] if wanted in identities else storage.Empty


def is_same(entry: baseline.Entry, old: Any, new: Any) -> bool:
    """Compare two results of `value_in`."""
    if has_keys(entry):
        return fingerprints.is_same(old, new)
    if not entry.storage.values_are_recorded:
        return bool(old == new)
    return len(old) == len(new) and all(map(fingerprints.is_same, old, new))

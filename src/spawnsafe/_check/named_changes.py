"""Decides, in a worker, whether its code depends on a change that a statement made to a library.

`tracing` shows this each library function at its first call, and each line of the user's. A library
may read its state in ways that no line shows, so it is enough that code which runs *names* the
changed attribute or container.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
from collections.abc import Callable
from types import CodeType, FrameType

from .._inspect import source_files
from .._inspect.source_files import last_word
from .._libraries import paths
from . import statements, user_code, variables
from .findings import Finding, WatchedName


class NameWatcher:
    """Reports each statement once, unless the worker has first run the same statement itself."""

    def __init__(
        self, watched: list[WatchedName], report: Callable[[Finding, FrameType], None]
    ) -> None:
        self._open = list(watched)
        self._report = report
        self._used: set[str | None] = set()  # The packages that the worker has used so far.

    def close_if(self, is_harmless: Callable[[WatchedName], object]) -> None:
        self._open = [watched for watched in self._open if not is_harmless(watched)]

    def _flag(self, watched: WatchedName, frame: FrameType) -> None:
        if any(other is watched for other in self._open):
            site = watched.finding.site if watched.setter else None
            self.close_if(lambda other: other is watched or other.finding.site == site)
            self._report(watched.finding, frame)

    def see_function(self, frame: FrameType) -> None:
        code, package = frame.f_code, user_code.package_of(frame)
        concerned = [watched for watched in self._open if package in watched.packages]
        if not concerned or _is_in_import(frame):
            return
        self._used.add(package)
        self.close_if(lambda w: package in w.packages and w.is_call and w.setter == code.co_name)
        mentioned = {*code.co_names, *(text for text in code.co_consts if type(text) is str)}
        for watched in concerned:
            names = (watched.names & mentioned) | _aliases(watched, frame)
            if names and not watched.is_explicit and names & _written_by(code):
                self.close_if(functools.partial(operator.is_, watched))
            elif names or (watched.is_any_use and _is_for_the_user(frame)):
                self._flag(watched, frame)

    def see_line(self, line: variables.Line, frame: FrameType) -> None:
        if not self._open:
            return
        if action := statements.actions_in(frame.f_code.co_filename).get(frame.f_lineno):
            self.close_if(lambda w: (w.setter, w.is_call) == (action.word, action.is_call))
        roots = (variables.value_of(use._replace(steps=()), frame) for use in line.uses)
        packages = set(map(statements.package_of_value, roots))
        self._used |= packages
        parts = {part for word in line.words for part in word.lower().split("_")}
        for watched in self._open[:]:
            is_named = not watched.names.isdisjoint({*line.words, *line.imports})
            is_named &= watched.is_global or not watched.packages.isdisjoint(self._used)
            is_used = watched.is_any_use or not watched.word_parts.isdisjoint(parts)
            if is_named or (is_used and not watched.packages.isdisjoint(packages)):
                self._flag(watched, frame)


def _is_in_import(frame: FrameType | None) -> bool:
    """Whether a library's top level is running, and has led to this frame."""
    while frame is not None and not user_code.has_frame(frame):
        is_module = frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals
        if is_module and frame.f_globals["__name__"] != "__main__":
            return True
        frame = frame.f_back
    return False


def _is_for_the_user(frame: FrameType) -> bool:
    """Whether it is not multiprocessing or spawnsafe that has called a function."""
    caller = frame.f_back
    return caller is not None and caller is next(user_code.callers(caller), None)


def _aliases(watched: WatchedName, frame: FrameType) -> set[str]:
    """Return the globals by which a function names the changed container."""
    with contextlib.suppress(Exception):  # This process has no such container.
        if watched.holder is not None:
            holder = paths.follow(watched.holder)
            return {name for name in frame.f_code.co_names if frame.f_globals.get(name) is holder}
    return set()


def _written_by(code: CodeType) -> set[str]:
    """Return the globals, attributes and containers that a function assigns or adds to."""
    source = source_files.source_at(code.co_filename)
    functions = source.nodes(ast.FunctionDef)
    own = (node for node in functions if source_files.first_line(node) == code.co_firstlineno)
    written: set[str] = set()
    for node in (node for function in own for node in ast.walk(function)):
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.Subscript) and is_stored:
            written.add(last_word(node.value))
        elif is_stored and getattr(node, "id", None) not in code.co_varnames:
            written.add(last_word(node))
        elif isinstance(node, ast.Attribute) and node.attr in ("setdefault", *user_code.MUTATORS):
            written.add(last_word(node.value))
    return written

"""Finds requests for fork by name, which fail on Windows and are unsafe on macOS."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import _state
from .._compat import mp
from .._inspect import source_files
from . import scope
from .findings import Code, Finding, Rewrite, Site

# What `get_start_method()` answers: equal to "fork", but told from it, as that code is portable.
_DEFAULT = "".join(["fo", "rk"])
_LITERAL = re.compile(r"fork|ddp_(fork|notebook)\w*")
_CONDITION = re.compile(
    r"platform|system|win|^nt$|posix|darwin|mac|linux|start_methods|hasattr", re.I
)

pending: list[Finding] = _state.own([])  # A library's requests, which count once a process starts.


def listen(package: str, report: Callable[[Finding], None]) -> None:
    """Patch a package's contexts."""
    context = mp.submodule(package, "context")
    stock_context = context.BaseContext.get_context

    @functools.wraps(stock_context)
    def get_context(self: object, method: str | None = None) -> Any:
        if method == "fork" and method is not _DEFAULT:
            _note_request(sys._getframe(1), report)
        return stock_context(self, method)

    context.BaseContext.get_context = get_context
    for made in (context.ForkContext, type(context._default_context._default_context)):
        name = vars(made)["_name"]
        made._name = _DEFAULT if type(name) is str else type(name)(_DEFAULT)


def listen_to_os(report: Callable[[Finding], None]) -> None:
    """Report the program's own calls of `os.fork`."""

    def before() -> None:
        frame = sys._getframe(1)
        if scope.is_own(frame.f_globals):
            source = source_files.file(frame.f_code.co_filename)
            statement = source.statement_at(frame.f_lineno)
            if statement is None or not _is_conditional(source, statement):
                message = "os.fork() is called here. Windows has none."
                rewrite = Rewrite("Use a multiprocessing.Process, with a top-level function.")
                report(
                    Finding(
                        Code.FORK_BY_NAME.value, scope.site_of(frame), "os.fork", message, rewrite
                    )
                )

    if sys.platform != "win32":
        os.register_at_fork(before=before)


def _note_request(caller: FrameType, report: Callable[[Finding], None]) -> None:
    frames = list(scope.callers(caller))
    inner = itertools.takewhile(lambda frame: not scope.is_own(frame.f_globals), frames)
    if any(frame.f_code.co_name == "<module>" and frame.f_back for frame in inner):
        return  # A library that asks as it is imported is finding out what there is.
    own = [frame for frame in frames if scope.is_own(frame.f_globals)]
    theirs = frames[: frames.index(own[0])] if own else frames
    literals = next(filter(None, (_literals(frame) for frame in (*own, *theirs))), [])
    if literals and all(is_conditional for _, is_conditional in literals):
        return
    sites = [site for site, is_conditional in literals if not is_conditional]
    sites += map(scope.site_of, (*own, *frames))
    if not sites:
        return
    is_own = any(frame.f_code.co_filename == sites[0][0] for frame in own)
    finding = Finding(
        Code.FORK_BY_NAME.value,
        sites[0],
        "fork",
        "This asks for the start method fork by name. Windows has none, and on macOS it can crash.",
        Rewrite(
            'Drop the request, or ask for "spawn". Then mend the findings that fork has hidden.'
        ),
    )
    finding = finding.with_site("started", scope.site_of(own[0]) if own else None)
    (report if is_own else pending.append)(finding)


def _literals(frame: FrameType) -> list[tuple[Site, bool]]:
    """Return where a frame's code may have got the word from, and if a condition guards that."""
    source = source_files.file(frame.f_code.co_filename)
    statement = source.statement_at(frame.f_lineno)
    if statement is None:
        return []
    found = [
        node
        for node in source.parents
        if isinstance(node, ast.Constant)
        and _LITERAL.fullmatch(str(node.value))
        and not any(isinstance(outer, ast.Compare) for outer in source.around(node))
    ]
    function = source.function_around(statement)
    near = [node for node in found if node.lineno == frame.f_lineno]
    near = near or [node for node in found if source.statement_at(node.lineno) is statement]
    before = [
        n for n in found if source.function_around(n) is function and n.lineno < frame.f_lineno
    ]
    near = near or before[-1:] or (found if scope.is_own(frame.f_globals) else [])
    return [((source.path, node.lineno), _is_conditional(source, node)) for node in near]


def _is_conditional(source: source_files.File, node: ast.AST) -> bool:
    for outer in source.around(node):
        if isinstance(outer, ast.If | ast.IfExp):
            if any(map(_CONDITION.search, source_files.words(outer.test))):
                return True
        elif isinstance(outer, ast.Try):
            caught = (
                source_files.words(handler.type) for handler in outer.handlers if handler.type
            )
            if any(names & {"ValueError", "AttributeError"} for names in caught):
                return True
    return False

"""Finds what goes wrong only under stock forkserver, which is Linux's default from Python 3.14.

There, the first start launches a server, and every worker is a fork of that server. So a worker
has the environment of the first start, and is no child of the program's.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _state
from .._compat import imports
from . import rewrites, user_code
from .findings import NOWHERE, Code, Finding, Rewrite

Report = Callable[[Finding], None]

_first_environment: _state.Value[dict[str, str] | None] = _state.Value(None)
_workers: set[int] = _state.container(set(), _state.AFTER_FORK)
_NOT_A_CHILD = "Under forkserver, a worker's parent is the fork server, and not this program."


def changed_variables(kind: str | None) -> dict[str, Finding]:
    """At a start, return a finding for each variable that has changed since the first start."""
    now = dict(os.environ)
    first = _first_environment.value = _first_environment.value or now
    findings = {}
    for name in {*now, *first} - {"PYTEST_CURRENT_TEST"}:
        if now.get(name) != first.get(name):
            path = f"os.environ[{name!r}]"
            text = f"Worker code reads {path}, which has changed since the first worker started."
            value = f"{{k: v for k, v in os.environ.items() if k == {name!r}}}"
            statement = f"os.environ.pop({name!r}, None)\nos.environ.update({{value}})"
            rewrite = rewrites.for_state(kind, statement, value, ["import os"])
            shown = (repr(now.get(name)), repr(first.get(name)))
            site = user_code.change_site(["environ", name])
            findings[name] = Finding(
                Code.OLD_ENVIRONMENT, site, path, text, rewrite, shown, (), path
            )
    return findings


@contextlib.contextmanager
def watching_worker(variables: dict[str, Finding], report: Report) -> Iterator[None]:
    """In a worker, report a read of one of these variables, and the user's call of `getppid`."""
    environ: Any = type(os.environ)
    get, put, getppid = environ.__getitem__, environ.__setitem__, os.getppid
    variables = variables.copy()

    def __getitem__(self: object, name: str) -> Any:
        # To copy all the variables, as `dict(os.environ)` does, is to depend on none.
        is_read = sys._getframe(1).f_code.co_name in ("get", "__contains__") or _is_users_call()
        if is_read and (finding := variables.pop(name, None)) is not None:
            report(finding.with_site("used", user_code.calling_site()))
        return get(self, name)

    def __setitem__(self: object, name: str, value: str) -> None:
        variables.pop(name, None)
        put(self, name, value)

    @functools.wraps(getppid)
    def checked_getppid() -> int:
        if _is_users_call():
            rewrite = Rewrite(
                "Use this in its place.", None, "multiprocessing.parent_process().pid"
            )
            _report_call("os.getppid", rewrite, report)
        return getppid()

    if variables:
        environ.__getitem__, environ.__setitem__ = __getitem__, __setitem__
    os.getppid = checked_getppid
    try:
        yield
    finally:
        environ.__getitem__, environ.__setitem__, os.getppid = get, put, getppid


def watch_waits(pid: int | None, report: Report) -> None:
    """In the parent, note a new worker, and report if the user's code waits for it by its pid."""
    if not _workers:
        imports.when_imported("psutil", functools.partial(_watch_children, report))
    if not _workers and hasattr(os, "wait4"):
        for name in ("waitpid", "wait", "wait4"):
            setattr(os, name, _reporting_wait(name, getattr(os, name), report))
    _workers.add(pid or 0)


def _reporting_wait(name: str, stock: Callable[..., Any], report: Report) -> Callable[..., Any]:
    @functools.wraps(stock)
    def wait(*args: Any) -> Any:
        result = stock(*args)
        if _is_users_call() and result[0] in _workers - {0}:
            _report_call(f"os.{name}", Rewrite("Use the process's join() and exitcode."), report)
        return result

    return wait


def _watch_children(report: Report) -> None:
    process: Any = sys.modules["psutil"].Process
    stock = process.children

    @functools.wraps(stock)
    def children(self: Any, recursive: bool = False) -> Any:
        if _is_users_call() and not recursive and self.pid == os.getpid():
            rewrite = Rewrite("Use this in its place.", None, "multiprocessing.active_children()")
            _report_call("psutil.Process().children", rewrite, report)
        return stock(self, recursive)

    process.children = children


def _is_users_call() -> bool:
    """Whether the user's code has called the function that asks."""
    return user_code.has_frame(sys._getframe(2))


def _report_call(path: str, rewrite: Rewrite, report: Report) -> None:
    site = user_code.calling_site() or NOWHERE
    report(
        Finding(Code.NOT_A_CHILD, site, path, f"{path}() is called here. {_NOT_A_CHILD}", rewrite)
    )

"""Switches the check on in a process, and looks at each start, message and request for fork.

`_cli.tasks` or the pytest plugin calls `begin` in the program, and a `WorkerHook` carries the check
into each worker. `pickling`, `global_state` and `tracing` are imported late, since most of the
Python programs that run beneath the command start no worker.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any, TypeVar

from .. import _install, _state
from .._compat import mp, pools
from .._compat.imports import when_imported
from .._compat.interpreter import no_warnings
from .._inspect.ownership import is_definition
from .._inspect.source_files import Source, source_at, words
from .._launch import comparing
from .._supervision import attach
from . import fresh_import, user_code
from .findings import NOWHERE, Code, Finding, FindingStore, Rewrite, Site, Watches

_T = TypeVar("_T")

_HOOK = "_spawnsafe_checked"  # The attribute of a pool's or loader's queue that has a `WorkerHook`.
# What `get_start_method()` answers: equal to the literal "fork", but another object. That tells
# the portable `get_context(get_start_method())` from `get_context("fork")`.
_DEFAULT_FORK = "".join(["fo", "rk"])
_FORK_LITERAL = re.compile(r"fork|ddp_(fork|notebook)\w*")  # Lightning's strategies fork too.
# These modules fork only where there is fork: the copies of multiprocessing have the first two.
_CHOOSE_BY_PLATFORM = ("popen_fork", "fork_exec", "subprocess")
_PLATFORM_TEST = re.compile(
    r"platform|system|win|^nt$|posix|darwin|mac|linux|start_methods|hasattr", re.I
)

_store: _state.Value[FindingStore | None] = _state.Value(None)
_this_thread = threading.local()
# Requests for fork that libraries have made. They are reported only once a process starts.
_library_requests: list[Finding] = _state.container([])
_start_methods: set[str | None] = _state.container(set())  # Of the workers started so far.
# By id, the classes and the functions' code objects that have been checked in messages.
seen_definitions: dict[int, object] = _state.container({})


def begin(folder: str, *, from_start: bool) -> None:
    """Check this process from now on. `from_start` says that `__main__` is yet to run."""
    is_new = _store.value is None
    _report_to(folder)
    if is_new:
        _install.follow_imports()  # Even where every start is a real fork.
        comparing.keep_baseline(is_fresh=from_start)
        fresh_import.follow(_report_error, from_start=from_start)


def _report_to(folder: str) -> None:
    if _store.value is None:
        attach.observers.append(_observe_start)
        if sys.platform != "win32":
            os.register_at_fork(before=_note_os_fork)  # `_state` has no event before a fork.
        _install.keep_patched(_patch)
    _store.value = FindingStore(folder)


def _patch() -> None:
    mp.when_imported(_patch_contexts)
    when_imported(mp.PACKAGES[0], _patch_pickler)


def _report(*entries: Finding | str) -> None:
    for entry in entries:
        if _store.value is not None:
            _store.value.put(entry)


def _report_error(error: Exception) -> None:
    """Record an error of ours: the program must go on, but the check is not complete."""
    if not isinstance(error, RecursionError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        _report(f"{type(error).__name__} at {place.filename}:{place.lineno}")


def _on_tracer_error(error: Exception) -> None:
    if any(user_code.has_frame(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error  # It comes from the user's signal handler, which has interrupted the tracer.
    _report_error(error)


def _run_safely(action: Callable[[], _T]) -> _T | None:
    """Run a part of the check, untraced. Return None if it fails, or is inside another part."""
    if getattr(_this_thread, "is_checking", False):
        return None
    tracer, _this_thread.is_checking = sys.gettrace(), True
    sys.settrace(None)  # This process may itself be a traced worker.
    try:
        return action()
    except Exception as error:
        _report_error(error)
        return None
    finally:
        _this_thread.is_checking = False
        sys.settrace(tracer)


class WorkerHook:
    """Inspects a start in the parent, then travels to the worker and traces the worker's code."""

    def __init__(self, folder: str, site: Site) -> None:
        self._folder = folder
        self._site = site
        self._watches: Watches | None = None

    def inspect(self, process: Any, method: str, after_start: list[Callable[[Any], None]]) -> None:
        """Report what is certain, and keep what depends on the worker for `__call__`.

        Add to `after_start` the functions to call with the process's `Popen`, once it has started.
        """
        from . import fork_server, global_state, library_state, pickling, worker_setup

        worker_type, no_guard = pools.worker_type_of(process), fresh_import.missing_main_guard()
        uses_dill = mp.package_of(process) != mp.PACKAGES[0]
        walk = pickling.PickleWalk([] if uses_dill else pickling.roots_of(process))
        _report(*_library_requests, *filter(None, [no_guard]))
        _library_requests.clear()
        for finding in (*walk.findings(), *pickling.too_many_tensors(walk)):
            self._report(finding)
        if worker_type is None and not pools.is_manager_server(process):
            after_start.append(pickling.lock_watcher(walk, self._site, _report))
        if method != "fork":  # A program that asks for spawn expects a fresh import.
            return
        watches = Watches({*fresh_import.imported_by_main, *walk.modules()})
        has_left_import = no_guard is None and fresh_import.is_frozen.value
        with no_warnings():
            pickling.watch_arguments(watches, walk, worker_type)
        global_state.watch(watches, worker_type, walk.sent, has_left_import=has_left_import)
        if has_left_import:
            library_state.watch(watches, worker_type)
        if pickling.carries_own_globals(walk):
            watches.places = [place for place in watches.places if place.module != "__main__"]
        watches.variables = fork_server.changed_variables(worker_type)
        watches.drop(worker_setup.mended_by(cls for cls, _ in walk.groups.values()))
        after_start.append(lambda popen: fork_server.watch_waits(popen.pid, _report))
        self._watches = watches

    def _report(self, finding: Finding) -> None:
        _report(finding.with_site("started", self._site))

    @contextlib.contextmanager
    def __call__(self, process: object) -> Iterator[None]:
        _report_to(self._folder)
        with contextlib.ExitStack() as stack:
            if self._watches is not None:
                from . import fork_server

                stack.enter_context(
                    fork_server.watching_worker(self._watches.variables, self._report)
                )
            tracing = _run_safely(lambda: self._tracing(process))
            if tracing is not None:
                stack.enter_context(tracing)
            yield

    def _tracing(self, process: object) -> contextlib.AbstractContextManager[None] | None:
        from .tracing import Tracer

        if self._watches is None or not self._watches.needs_tracing():
            return None
        return Tracer(self._watches, process, self._report, _on_tracer_error).running()


def _observe_start(start: Callable[[Any], Any], process: Any) -> Any:
    assert _store.value is not None
    method = _start_method_of(process)
    _start_methods.add(method)
    if method is None:
        return start(process)
    _store.value.count_worker()
    # Of the workers of one pool or loader, only the first is inspected. The others share its hook.
    shared = vars(pools.shared_queue(process)) if pools.worker_type_of(process) else {}
    after_start: list[Callable[[Any], None]] = []
    if _HOOK not in shared:
        hook = WorkerHook(_store.value.folder, user_code.calling_site() or NOWHERE)
        _run_safely(lambda: hook.inspect(process, method, after_start))
        shared[_HOOK] = hook
    with attach.with_worker_hook(process, shared[_HOOK]):
        popen = start(process)
    for action in after_start:
        action(popen)
    return popen


def _start_method_of(process: Any) -> str | None:
    """Return a process's stock start method, or None if it has none, as with loky's."""
    from .._launch.public_context import ForkServerProcess, SpawnProcess

    if type(process) in (SpawnProcess, ForkServerProcess):
        return None
    method = getattr(process, "_start_method", None)
    launcher = next(base for base in type(process).__mro__ if "_Popen" in vars(base))
    if launcher.__name__ == "Process":  # The plain `Process` uses the default context.
        method = mp.submodule(mp.package_of(process), "context")._default_context.get_start_method()
    return (method or "fork") if method in (None, "fork", "spawn", "forkserver") else None


def _patch_pickler() -> None:
    """Look at each function and class when it is first pickled in a message."""
    from .._messages import message_pickler
    from . import pickling

    def reducer_override(pickler: Any, obj: Any) -> Any:
        key = obj.__code__ if type(obj) is FunctionType else obj
        caller = sys._getframe(1)
        if is_definition(obj) and id(key) not in seen_definitions and not _is_for_ours(caller):
            seen_definitions[id(key)] = key
            _run_safely(lambda: _report(*pickling.findings_in_message(obj, caller)))
        return message_pickler.reducer_override(pickler, obj)

    mp.submodule(mp.PACKAGES[0], "reduction").ForkingPickler.reducer_override = reducer_override


def _is_for_ours(frame: FrameType) -> bool:
    """Whether a message is for workers of `spawnsafe.get_context()`, which can load any code."""
    from .._launch import public_context

    senders = (each.f_globals for each, _ in traceback.walk_stack(frame))
    return _start_methods == {None} or any(sender is vars(public_context) for sender in senders)


def _patch_contexts(package: str) -> None:
    """Notice requests for fork by name. `set_start_method` calls `get_context` too."""
    context = mp.submodule(package, "context")
    stock_get_context = context.BaseContext.get_context

    @functools.wraps(stock_get_context)
    def get_context(self: object, method: str | None = None) -> Any:
        if method == "fork" and method is not _DEFAULT_FORK:
            _note_fork_request(sys._getframe(1))
        return stock_get_context(self, method)

    context.BaseContext.get_context = get_context
    for cls in (context.ForkContext, type(context._default_context._default_context)):
        name = vars(cls)["_name"]  # In spawnsafe's own contexts, this is a descriptor.
        cls._name = _DEFAULT_FORK if type(name) is str else type(name)(_DEFAULT_FORK)


def _note_os_fork() -> None:
    frame = sys._getframe(1)
    module = str(frame.f_globals.get("__name__"))
    if frame is not next(user_code.callers(frame), None) or module.endswith(_CHOOSE_BY_PLATFORM):
        return
    source, site = source_at(frame.f_code.co_filename), user_code.site_of(frame)
    statement = source.statement_at(frame.f_lineno)
    if statement is None or not _depends_on_platform(source, statement):
        message = "os.fork() is called here. Windows has none."
        advice = "Use a multiprocessing.Process, with a top-level function."
        if not user_code.has_frame(frame):
            advice = f"See whether {module} has a way of working that does not fork."
        finding = Finding(Code.FORK_BY_NAME, site, "os.fork", message, Rewrite(advice))
        _report(finding.with_site("started", user_code.calling_site()))


def _note_fork_request(caller: FrameType) -> None:
    frames = list(user_code.callers(caller))
    user_frames = list(filter(user_code.has_frame, frames))
    library_frames = list(itertools.takewhile(lambda f: not user_code.has_frame(f), frames))
    if any(frame.f_code.co_name == "<module>" and frame.f_back for frame in library_frames):
        return  # A library that asks as it is imported is only finding out what there is.
    literals = next(filter(None, map(_fork_literals, user_frames + library_frames)), [])
    sites = [site for site, is_conditional in literals if not is_conditional]
    if not frames or (literals and not sites):
        return
    site = sites[0] if sites else user_code.site_of((user_frames or frames)[0])
    text = (
        "This asks for the start method fork by name. Windows has none, and on macOS it can crash."
    )
    advice = 'Drop the request, or ask for "spawn". Then mend the findings that fork has hidden.'
    finding = Finding(Code.FORK_BY_NAME, site, "fork", text, Rewrite(advice))
    finding = finding.with_site("started", next(map(user_code.site_of, user_frames), None))
    if any(frame.f_code.co_filename == site[0] for frame in user_frames):
        _report(finding)
    else:
        _library_requests.append(finding)


def _fork_literals(frame: FrameType) -> list[tuple[Site, bool]]:
    """Return where a frame may have got the word "fork", and whether the platform decides that.

    The literal is sought on the frame's line, then in its statement, its function and its file.
    """
    source, line = source_at(frame.f_code.co_filename), frame.f_lineno
    statement = source.statement_at(line)
    if statement is None:
        return []
    literals = [
        node
        for node in source.nodes(ast.Constant)
        if _FORK_LITERAL.fullmatch(str(node.value))
        and not any(isinstance(outer, ast.Compare) for outer in source.ancestors(node))
    ]
    function = source.function_around(statement)
    nearest = (
        [n for n in literals if n.lineno == line]
        or [n for n in literals if source.statement_at(n.lineno) is statement]
        or [n for n in literals if source.function_around(n) is function and n.lineno < line][-1:]
        or (literals if user_code.has_frame(frame) else [])
    )
    return [(source.site_of(node), _depends_on_platform(source, node)) for node in nearest]


def _depends_on_platform(source: Source, node: ast.AST) -> bool:
    """Whether a node is under a test of the platform, or a `try` that catches the lack of fork."""
    for outer in source.ancestors(node):
        if isinstance(outer, ast.If | ast.IfExp):
            if any(map(_PLATFORM_TEST.search, words(outer.test))):
                return True
        elif isinstance(outer, ast.Try):
            caught = (words(handler.type) for handler in outer.handlers if handler.type)
            if any(names & {"ValueError", "AttributeError"} for names in caught):
                return True
    return False

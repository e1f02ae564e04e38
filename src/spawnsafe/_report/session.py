"""Turns measuring on in the program, for `_cli.tasks` or a notebook, and has the report made."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import IO, Any

from .. import _install, _state
from .._compat import imports, monkeypatch, pools
from .._compat.records import NamedTuple
from .._pickling import placeholder
from .._supervision import attach
from . import measuring

_PREFIX = "report:"
_current: _state.Value[Session | None] = _state.Value(None)


class ReportOptions(NamedTuple):
    """What `--report` and `--trace FILE` have asked for."""

    prints: bool
    trace: str | None
    is_first: bool = True  # Whether this is the process that the command has started.

    @classmethod
    def checked(cls, prints: bool, trace: str | None) -> ReportOptions:
        """Raise ValueError now, and not after the run, if the trace could not be written."""
        if trace is None:
            return cls(prints, None)
        path = os.path.abspath(trace)
        if path.lower().endswith((".py", ".pyw")):
            raise ValueError(f"--trace would overwrite {trace}: give it a FILE such as trace.json")
        if os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK | os.X_OK):
            raise ValueError(f"--trace cannot write {trace}: give it a file in a writable folder")
        return cls(prints, path)

    def as_task(self) -> str:
        """Return a line for `bootstrap.TASK_VARIABLE`, such as "report:11/tmp/trace.json"."""
        return f"{_PREFIX}{self.prints:d}{self.is_first:d}{self.trace or ''}"

    @classmethod
    def from_task(cls, task: str) -> ReportOptions:
        text = task.removeprefix(_PREFIX)
        return cls(text[0] == "1", text[2:] or None, text[1] == "1")

    def trace_path(self) -> str | None:
        """Each later process, such as a rank of distributed training, writes a file of its own."""
        if self.trace is None or self.is_first:
            return self.trace
        stem, extension = os.path.splitext(self.trace)
        return f"{stem}.{os.getpid()}{extension}"


class Session:
    """The measuring of one process. In a notebook, `options` ask for nothing at exit."""

    def __init__(self, options: ReportOptions) -> None:
        self.options = options
        self.recorder = measuring.Recorder(keeps_spans=options.trace is not None)
        self.pid = os.getpid()  # A forked child inherits the session, and must not repeat it.
        self._origin = perf_counter_ns()

    def attach(self) -> None:
        """Begin to measure, until the patches are undone."""
        attach.observers.append(self.observe)
        monkeypatch.on_undo(lambda: attach.observers.remove(self.observe))
        self.recorder.install()
        measuring.import_psutil()  # Once torch is loaded, an import takes ten times as long.

    def observe(self, start: Callable[[Any], Any], process: Any) -> Any:
        if kind := pools.worker_type_of(process):
            return self.recorder.start_worker(kind, start, process)
        if not (self.options.prints or self.options.trace) or pools.is_manager_server(process):
            return start(process)
        hook = functools.partial(_report_in_child, self.options._replace(is_first=False))
        with attach.with_worker_hook(process, hook):
            return start(process)

    def show(self, heading: str, stream: IO[str], *, is_plain: bool = False) -> None:
        from . import output

        output.print_report(list(self.recorder.sites.values()), heading, stream, is_plain=is_plain)

    def finish(self) -> None:
        """Print the report and write the trace. A descendant with no workers stays silent."""
        options, sites = self.options, list(self.recorder.sites.values())
        if self.pid != os.getpid() or not (sites or options.is_first):
            return
        imports.watch()  # Stop recording baselines, which is slow: no snapshot follows.
        try:
            if options.prints and sys.stderr is not None:
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    sys.stdout.flush()
                whose = "" if options.is_first else f" of process {os.getpid()}"
                self.show(f"spawnsafe report{whose}", sys.stderr)
        except (ImportError, OSError, ValueError) as error:
            placeholder.print_notice(f"the report could not be printed: {error}")
        if path := options.trace_path():
            from . import output

            try:
                output.write_trace(path, sites, self._origin)
            except OSError as error:
                placeholder.print_notice(f"the trace could not be written: {error}")


@contextlib.contextmanager
def _report_in_child(options: ReportOptions, _process: object) -> Iterator[None]:
    """The worker hook that gives a bare `Process`, such as a rank, a report of its own."""
    session = begin(options)  # After a real fork, this is a copy of the parent's session.
    session.options, session.pid = options, os.getpid()
    session.recorder.clear()
    try:
        yield
    finally:
        session.finish()


def begin(options: ReportOptions) -> Session:
    """Return this process's session, which measures whenever spawnsafe is installed."""
    if _current.value is None:
        _current.value = Session(options)
        _install.keep_patched(_current.value.attach)
    return _current.value


def begin_for_command(task: str) -> str:
    """Report at exit, and return the task for the Python programs that this one starts."""
    options = ReportOptions.from_task(task)
    atexit.register(begin(options).finish)
    return options._replace(is_first=False).as_task()

"""Switches measuring on in a process, and gives the report."""

from __future__ import annotations

import atexit
import contextlib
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
from .measuring import Probes

# SECTION: What the command has asked to be measured.


_PREFIX = "report:"


class Options(NamedTuple):
    prints: bool
    trace: str | None
    is_first: bool = True  # Whether this is the process that the command has started.

    @classmethod
    def checked(cls, prints: bool, trace: str | None) -> Options:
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
        return f"{_PREFIX}{self.prints:d}{self.is_first:d}{self.trace or ''}"

    @classmethod
    def from_task(cls, task: str) -> Options:
        text = task.removeprefix(_PREFIX)
        return cls(text[0] == "1", text[2:] or None, text[1] == "1")

    def trace_path(self) -> str | None:
        """Each process beneath the first, such as a rank, writes a file of its own."""
        if self.trace is None or self.is_first:
            return self.trace
        stem, extension = os.path.splitext(self.trace)
        return f"{stem}.{os.getpid()}{extension}"


_current: _state.Value[Session | None] = _state.Value(None)


class Session:
    """With options that ask for nothing at exit, it is a notebook's."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.probes = Probes(keeps_spans=options.trace is not None)
        self.owner = os.getpid()
        self._origin = perf_counter_ns()

    def attach(self) -> None:
        """Put the probes in place, until the patches are undone."""
        attach.observers.append(self.observe)
        monkeypatch.on_undo(lambda: attach.observers.remove(self.observe))
        self.probes.install()
        with contextlib.suppress(ImportError):  # After torch, an import takes ten times as long.
            from . import machine  # noqa: F401

    def observe(self, start: Callable[[Any], Any], process: Any) -> Any:
        if pools.worker_type_of(process) is not None:
            return self.probes.observe(start, process)
        if not (self.options.prints or self.options.trace) or pools.is_manager_server(process):
            return start(process)
        with attach.with_worker_hook(process, _InChild(self.options)):
            return start(process)

    def show(self, heading: str, stream: IO[str], *, is_plain: bool = False) -> None:
        from . import output, verdicts

        everything = list(map(verdicts.figures_of, list(self.probes.tallies.values())))
        output.show(everything, heading, stream, is_plain=is_plain)

    def finish(self) -> None:
        """Do what the options ask for. A process beneath the first does so if it has any news."""
        options, tallies = self.options, list(self.probes.tallies.values())
        if self.owner != os.getpid() or not (tallies or options.is_first):
            return
        imports.watch()  # No snapshot follows, and to record more imports would take time.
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
                output.write(path, tallies, self._origin)
            except OSError as error:
                placeholder.print_notice(f"the trace could not be written: {error}")


class _InChild:
    """Gives a bare process, such as a rank, a report of its own."""

    def __init__(self, options: Options) -> None:
        self._options = options._replace(is_first=False)

    @contextlib.contextmanager
    def __call__(self, _process: object) -> Iterator[None]:
        session = begin(self._options)
        session.options, session.owner = self._options, os.getpid()
        session.probes.forget()
        try:
            yield
        finally:
            session.finish()


def begin(options: Options) -> Session:
    """Measure whenever spawnsafe is installed. Return the session that does."""
    if _current.value is None:
        _current.value = Session(options)
        _install.keep_patched(_current.value.attach)
    return _current.value


def begin_for_command(task: str) -> str:
    """Return the task for the Python programs beneath this one."""
    options = Options.from_task(task)
    atexit.register(begin(options).finish)
    return options._replace(is_first=False).as_task()

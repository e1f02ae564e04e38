"""Switches measuring on in a process, and gives the report."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import IO, Any

from .. import _install, _patches
from .._cpython import imports, kinds
from .._guards import starts
from .._pickling import notices
from .options import Options
from .probes import Probes

_current: Session | None = None


class Session:
    """With options that ask for nothing at exit, it is a notebook's."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.probes = Probes(keeps_spans=options.trace is not None)
        self.owner = os.getpid()
        self._origin = perf_counter_ns()

    def attach(self) -> None:
        """Put the probes in place, until the patches are undone."""
        starts.observers.append(self.observe)
        _patches.on_undo(lambda: starts.observers.remove(self.observe))
        self.probes.install()
        with contextlib.suppress(ImportError):  # After torch, an import takes ten times as long.
            from . import machine  # noqa: F401

    def observe(self, start: Callable[[Any], Any], process: Any) -> Any:
        if kinds.kind_of(process) is not None:
            return self.probes.observe(start, process)
        if not (self.options.prints or self.options.trace) or kinds.is_manager(process):
            return start(process)
        with starts.escorted(process, _InChild(self.options)):
            return start(process)

    def show(self, heading: str, stream: IO[str], *, is_plain: bool = False) -> None:
        from . import display, figures

        everything = list(map(figures.of, list(self.probes.tallies.values())))
        display.show(everything, heading, stream, is_plain=is_plain)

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
            notices.tell(f"the report could not be printed: {error}")
        if path := options.trace_path():
            from . import trace

            try:
                trace.write(path, tallies, self._origin)
            except OSError as error:
                notices.tell(f"the trace could not be written: {error}")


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
    global _current
    if _current is None:
        _current = Session(options)
        _install.keep_patched(_current.attach)
    return _current


def begin_for_command(task: str) -> str:
    """Return the task for the Python programs beneath this one."""
    options = Options.from_task(task)
    atexit.register(begin(options).finish)
    return options._replace(is_first=False).as_task()

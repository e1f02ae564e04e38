"""A process that imports the parent's libraries and describes them, for `comparing`. It then ends.

It also notes which variables and files the imports have read, so that the description can be kept
for as long as those stay the same.
"""

from __future__ import annotations

import contextlib
import marshal
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from types import BuiltinFunctionType
from typing import Any, NoReturn

from .._compat import imports, interpreter, layout, monkeypatch, wrappers
from .._compat.records import NamedTuple
from .._inspect import ownership
from .._known_libraries import VARIABLE_PREFIXES
from .._libraries import baseline, description, importing, recording
from .._libraries.import_replay import Import
from .._pickling.placeholder import error_summary
from .._snapshot.restore import import_libraries, muted
from .._supervision import parent_watch
from .description_cache import LISTED, Inputs
from .start_messages import ProcessEnvironment
from .worker import exit_now

# Libraries' files get numbers from here, which tells those from small numbers in their settings.
_LOWEST_DESCRIPTOR = 179
# Its import initialises MPI, and a further process that does so can end the whole job.
_MPI = "mpi4py.MPI"
# The parent imports these in order to start a worker. What they add to `_ast` and `copyreg` is no
# change of the program's, and a worker that was sent it would have to import them too.
_IMPORTED_BY_START = ("ast", "re", "typing")
_WRITING = os.O_WRONLY | os.O_RDWR


class Request(NamedTuple):
    process_environment: ProcessEnvironment
    marks: dict[str, bool]  # From `ownership.mark_packages`.
    imports: list[Import]  # Those that a worker repeats.
    others: list[Import]  # The parent's other modules. What they do to the first is not recorded.
    is_second: bool = False  # Whether its addresses are to differ from another fresh import's.


class FreshImport:
    """What stock `spawn_main` unpickles in place of a `Process`."""

    def __init__(self, parent: Connection[Any, Any], request: Request) -> None:
        self._parent, self._request = parent, request
        self._inputs = Inputs(set(), set())

    def _bootstrap(self, _parent_sentinel: int) -> NoReturn:
        try:
            if sys.platform != "win32":
                signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGINT])  # That is the parent's.
                parent_watch.start_watching(self._parent.fileno(), never_written=True)
            answer: Any
            try:
                answer = tuple(self._describe()), tuple(self._inputs)
            except Exception as error:
                answer = error_summary(error)
            if sys.platform != "win32":
                parent_watch.stop_watching()
            _remove_temporary_folders()
            self._parent.send_bytes(marshal.dumps(answer))
        finally:
            exit_now(0)

    def _describe(self) -> description.Description:
        monkeypatch.undo_all()  # The parent may have none of our patches.
        imports.unwatch()
        wrappers.remove_all()
        ownership.mark_packages(self._request.marks)
        self._request.process_environment.apply()
        os.putenv("MPI4PY_RC_INITIALIZE", "0")  # In case another library imports `_MPI`.
        with contextlib.suppress(OSError):  # The limit is lower.
            null = os.open(os.devnull, os.O_RDONLY)
            while os.dup(null) < _LOWEST_DESCRIPTOR - 1:
                pass
        for name in _IMPORTED_BY_START:
            __import__(name)
        self._padding = _take_memory() if self._request.is_second else None
        recording.catch_up()
        self._note_inputs()
        recording.begin()
        imports.watch(importing.observe_import)
        import_libraries([each for each in self._request.imports if each.name != _MPI])
        recording.catch_up()
        recording.finds_effects.value = False
        import_libraries([each for each in self._request.others if each.name != _MPI])
        recording.catch_up()
        with muted(), interpreter.no_warnings(), layout.caching_per_class():
            return description.describe(_LOWEST_DESCRIPTOR)

    def _note_inputs(self) -> None:
        files = self._inputs.files

        def note_file(path: object) -> None:
            if isinstance(path, (str, bytes, os.PathLike)) and importing.is_importing():
                files.add(os.fsdecode(path))

        def note_open(event: str, args: tuple[Any, ...]) -> None:
            if event == "open" and not args[2] & _WRITING:
                note_file(args[0])

        def test_file(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
            note_file(args[0] if args else None)
            return stock(*args, **kwargs)

        noting = _Variables(vars(os.environ)["_data"], self._inputs.variables)
        for name in ("environ", "environb"):
            vars(getattr(os, name, os.environ))["_data"] = noting
        sys.addaudithook(note_open)
        # A file that is not there may be only looked for. On Windows these do not use `stat`.
        tests = [(os.path.__name__, name) for name in ("exists", "isfile", "isdir")]
        tests = tests if isinstance(os.path.exists, BuiltinFunctionType) else []
        wrappers.wrap_globals(
            ((*n, test_file) for n in [("os", "stat"), *tests]), has_aliases=False
        )


class _Variables(dict[Any, Any]):
    """Takes the place of the dict inside `os.environ`, and adds to `read` what imports ask for."""

    def __init__(self, contents: dict[Any, Any], read: set[str]) -> None:
        super().__init__(contents)
        self._read = read
        self._listed: list[Any] = []  # The names that a copy is about to ask for, last first.

    def __iter__(self) -> Iterator[Any]:
        if importing.is_importing():
            self._read.add(LISTED + VARIABLE_PREFIXES.get(_package_being_imported(), ""))
            self._listed = list(reversed(self))
        return super().__iter__()

    def __getitem__(self, name: Any) -> Any:
        if self._listed[-1:] == [name]:
            self._listed.pop()
        elif importing.is_importing():
            self._read.add(os.fsdecode(name))
        return super().__getitem__(name)


def _package_being_imported() -> str:
    """Return the package of the innermost module whose top level is running."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _take_memory() -> list[object]:
    """Return blocks of many sizes, which move what is allocated or loaded after them.

    Addresses show as noise only if they differ between two fresh imports. They need not differ
    under Wine, gdb or `setarch -R`, which give each process the same layout.
    """
    small = (bytes(size) for size in range(2, 2048, 8) for _ in range(33))
    return [*small, *(object() for _ in range(1001)), mmap.mmap(-1, 3 << 20)]


def _remove_temporary_folders() -> None:
    """Remove those that libraries have made. Their other handlers for the exit might do harm."""
    kind = layout.namespace_of(sys.modules.get("tempfile")).get("TemporaryDirectory")
    for group in baseline.groups():
        for folder in (obj for obj in group.objects if type(obj) is kind):
            with contextlib.suppress(OSError):
                folder.cleanup()

"""Runs in a worker the statements that `rerun` chose, and puts their values in place."""

from __future__ import annotations

import _thread
import contextlib
import functools
import gc
import marshal
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from types import CellType, GeneratorType
from typing import Any

from .. import _state
from .._compat import layout, mp
from .._compat.layout import namespace_of
from .._inspect import graph, names
from .._inspect.ownership import is_user_object, user_modules
from .._pickling import placeholder
from . import worker_options
from .headers import RemadeValue, Rerun, path_of_global
from .reporting import Loss

CALL = "<call>"
_MOST_DESCRIPTORS = 1024
_CHANGING = {
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.truncate",
    "shutil.rmtree",
    "sqlite3.connect",
}
_STARTING = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.kill"}
_UNREPEATABLE = re.compile(r"rand|^generate|^(time|time_ns|now|utcnow|today)$")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_TRUNC


def kind_of(obj: object) -> str | None:
    """Return the name of a value's class, or its own if it is a class."""
    if id(obj) in placeholder.failed:
        return None
    return names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]


def progress_of(obj: Any) -> object:
    """Return how far a generator has got, and None for anything else."""
    if type(obj) is not GeneratorType or obj.gi_frame is None:
        return None
    values = obj.gi_frame.f_locals.items()
    return obj.gi_frame.f_lasti, {k: v for k, v in values if graph.is_plain(v)}


def _open_files() -> dict[int, os.stat_result]:
    found = {}
    for number in range(3, _MOST_DESCRIPTORS):
        with contextlib.suppress(OSError):
            found[number] = os.fstat(number)
    return found


def files_being_written() -> set[tuple[int, int]]:
    """Return the `file_id` of each file that this process has open for writing."""
    files = _open_files().items()
    return {(s.st_dev, s.st_ino) for n, s in files if stat.S_ISREG(s.st_mode) and _can_write(n)}


def _can_write(number: int) -> bool:
    if sys.platform == "win32":
        return True  # It cannot be asked.
    else:
        import fcntl

        return bool(fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR))


def file_id(name: Any) -> tuple[int, int] | None:
    """Return the device and inode of a file, or None if there is none of this name."""
    try:
        status = os.stat(name)
    except (OSError, ValueError, TypeError):
        return None
    return status.st_dev, status.st_ino


class _Refused(BaseException):
    """No `except Exception` in the statement is to catch this, and go on."""


class _Chance:
    """A profile function that notices a call whose result is another in each process."""

    def __init__(self) -> None:
        self.call: str | None = None

    def __call__(self, _frame: object, event: str, function: Any) -> None:
        if event == "c_call" and _UNREPEATABLE.search(name := getattr(function, "__name__", "")):
            self.call = name

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self)
        try:
            yield
        finally:
            sys.setprofile(before)


class _Guard:
    """An audit hook that stops one thread from changing a file, or starting a program."""

    def __init__(self) -> None:
        self.thread: int | None = None
        self._made: set[object] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.thread is None or self.thread != _thread.get_ident():
            return
        if event in _STARTING and not self._is_asking_the_system():
            raise _Refused("start or stop a program")
        if event in _CHANGING or (event == "open" and arguments[2] & _WRITING):
            name = arguments[0]
            if type(name) is int or name in self._made or "__pycache__" in str(name):
                return
            if os.path.isfile(name) or (os.path.isdir(name) and event != "open"):
                raise _Refused(f"change {name}")
            self._made.add(name)

    @staticmethod
    def _is_asking_the_system() -> bool:
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__") not in ("ctypes.util", "platform"):
            frame = frame.f_back
        return frame is not None


_guard = functools.cache(_Guard)  # An audit hook cannot be removed, so there is only one.


class Remaking:
    """`gc.freeze()` must not have hidden from us who holds the values to replace."""

    def __init__(self, reruns: list[Rerun]) -> None:
        self._reruns = reruns
        self._old = {
            (rerun.module, need.route): tuple(_along(rerun.module, need.route))
            for rerun in reruns
            for need in rerun.needs
        }
        self._holders = _holders_of([part for parts in self._old.values() for part in parts])

    def run(self) -> Iterator[Loss]:
        """Run each module's statements, and yield what was not done."""
        for rerun in self._reruns:
            namespace = namespace_of(sys.modules[rerun.module])
            before = namespace.copy()
            try:
                with (chance := _Chance()).watching():
                    failure, skipped = _execute(rerun, namespace)
                fresh = [_along(rerun.module, need.route) for need in rerun.needs]
            finally:
                _state.kept_alive.append(namespace.copy())  # The values may need the rest.
                namespace.clear()
                namespace.update(before)
            for need, new in zip(rerun.needs, fresh, strict=True):
                path = path_of_global(rerun.module, need.route[0][1])
                old = self._old[rerun.module, need.route]
                if not failure and self._replace(need, old, new):
                    yield from [_skipped_calls(path, skipped)] if skipped else []
                    is_kept = (rerun.module, need.route[0][1]) in worker_options.overrides
                    if chance.call is not None and not is_kept:
                        yield Loss.of_remade(
                            path, f"Making it calls {chance.call}, whose result differs."
                        )
                elif need.is_lazy:
                    _unset(namespace, need.route, old)
                elif failure and old and placeholder.is_placeholder(old[-1]):
                    placeholder.add_cause(old[-1], failure)

    def _replace(self, need: RemadeValue, old: Sequence[Any], new: Sequence[Any]) -> bool:
        if len(old) < len(need.route):
            return False
        if len(new) < len(old):  # A pool of connections is empty when it is new: take its owner.
            owners = (at for at, part in enumerate(old[: len(new)]) if _is_libraries(part))
            at = next(owners, None)
            if at is None or type(new[at]) is not type(old[at]) or new[at] is old[at]:
                return False
        else:
            at = len(old) - 1
            is_alike = need.kind in (None, kind_of(new[at])) and not placeholder.is_placeholder(
                new[at]
            )
            if new[at] is old[at] or not is_alike or progress_of(new[at]) != need.progress:
                return False
        replace_in(self._holders, old[at], new[at])
        if at and issubclass(type(old[at - 1]), type):  # The interpreter caches lookups in classes.
            layout.set_class_attribute(old[at - 1], need.route[at][1], new[at])
        return True


def _is_libraries(obj: object) -> bool:
    return not is_user_object(obj) and names.name_of(type(obj))[0] not in ("builtins", "types")


def _along(module: str, route: graph.Route) -> list[Any]:
    """Return the objects on a route, as far as it goes."""
    parts = []
    with contextlib.suppress(LookupError):
        parts.append(namespace_of(sys.modules[module])[route[0][1]])
        for part in graph.along(parts[0], route[1:]):
            parts.append(part)
    return parts


def _execute(rerun: Rerun, namespace: dict[str, Any]) -> tuple[str | None, list[int]]:
    """Return why the run was given up, if it was, and the lines of the calls that it left out."""
    known, skipped = _open_files().keys(), []
    for code in map(marshal.loads, rerun.codes):
        # The value leads out of this process, where the parent's call has had its effect.
        is_outside = code.co_name == CALL and any(
            stat.S_ISSOCK(status.st_mode) or (stat.S_ISREG(status.st_mode) and _can_write(number))
            for number, status in _open_files().items()
            if number not in known
        )
        if is_outside:
            skipped.append(next(line for _, _, line in code.co_lines() if line))
            continue
        _guard().thread = _thread.get_ident()
        try:
            with mp.importing_main(), placeholder.loading():
                exec(code, namespace)
        except _Refused as refusal:
            return f"The statement that made it was not run again, as it would {refusal}.", skipped
        except (Exception, SystemExit) as error:
            return (
                f"Running the statement that made it raised {placeholder.error_summary(error)}",
                skipped,
            )
        finally:
            _guard().thread = None
    return None, skipped


def _skipped_calls(path: str, lines: list[int]) -> Loss:
    return Loss(
        path,
        f"is made again in each worker, without the call on line {', '.join(map(str, lines))}.",
        "It leads to a file or a server, on which that call would act twice.",
        "If workers need the call, make it in a function given to spawnsafe.register_setup.",
    )


def _unset(namespace: dict[str, Any], route: graph.Route, parts: Sequence[Any]) -> None:
    """Leave a value that worker code makes on demand as it was before its first use."""
    if len(parts) < len(route):
        return
    form, key = route[-1]
    holder = parts[-2] if parts[1:] else None
    with contextlib.suppress(LookupError, AttributeError, TypeError):
        if holder is None:
            namespace[key] = None
        elif form != graph.ATTRIBUTE:
            del holder[key]
        elif _starts_as_none(holder, key):
            setattr(holder, key, None)
        else:
            delattr(holder, key)


def _starts_as_none(holder: object, name: str) -> bool:
    """Whether an attribute is made with its holder, unlike one that is tested by `hasattr`."""
    code = getattr(type(holder).__init__, "__code__", None)
    return isinstance(holder, type) or (code is not None and name in code.co_names)


def load_again() -> None:
    """Try once more what has failed to load: its hooks may have needed a library's state."""
    made: dict[int, object] = {}
    for key, calls in list(placeholder.calls.items()):
        with contextlib.suppress(Exception), placeholder.loading():
            for function, args in calls:
                result = function(*(made.get(id(part), part) for part in args))
                made.setdefault(key, result)
            if not placeholder.is_placeholder(made[key]):
                continue
        made.pop(key, None)
    placeholder.calls.clear()
    holders = _holders_of([placeholder.failed[key] for key in made])
    for key, new in made.items():
        replace_in(holders, placeholder.failed.pop(key), new)


def _holders_of(objects: list[Any]) -> list[Any]:
    """`__main__` is older than the snapshot, and may have been frozen already."""
    holders = gc.get_referrers(*objects) if objects else []
    others = [
        holder for holder in holders if holder is not objects and holder is not placeholder.failed
    ]
    return [*others, *map(namespace_of, user_modules().values())]


def replace_in(holders: list[Any], old: object, new: object) -> None:
    """Put one object for another in the dicts, lists, cells and instances that hold it."""
    for holder in holders:
        kind = type(holder)
        if issubclass(kind, dict):
            dict.update(holder, [(key, new) for key, value in dict.items(holder) if value is old])
        elif kind is list:
            holder[:] = [new if item is old else item for item in holder]
        elif kind is CellType and holder.cell_contents is old:
            holder.cell_contents = new
        for slot in layout.all_slots(kind):
            with contextlib.suppress(AttributeError):
                if slot.__get__(holder) is old:
                    slot.__set__(holder, new)

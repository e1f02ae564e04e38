"""Replaces placeholders in a worker, by loading again or by running what `rerun_plan` has chosen.

`restore` calls this once the snapshot is loaded. A rerun executes its statements among the module's
real globals, which are put back afterwards. Only the wanted values are kept, and each goes wherever
its placeholder was held. The holders are found with `gc.get_referrers`, so `gc.freeze()` must not
have been called since the load.
"""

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
from types import CellType, FrameType, GeneratorType
from typing import Any

from .. import _adapters, _state
from .._adapters.registry import CHECKSUMS
from .._compat import descriptor_table, layout, mp
from .._compat.layout import namespace_of
from .._inspect import graph, names
from .._inspect.ownership import is_user_object, user_modules
from .._pickling import placeholder
from .._pickling.recipes import find_for_class
from . import worker_options
from .headers import RemadeValue, Rerun, path_of_global
from .reporting import Loss

CALL = "<call>"  # The `co_name` of a statement like `context.load(x)`, which makes no value.
# Audit events that change a file, and that start or stop a program.
_CHANGING = {"os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree"}
_CHANGING |= {"sqlite3.connect"}
_STARTING = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.kill"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_TRUNC
# The names of C functions whose results differ from one process to the next.
_UNREPEATABLE = re.compile(r"rand|^generate|^(time|time_ns|now|utcnow|today)$")
_OTHER_CONTENTS = "It cannot be carried, and the new one holds other numbers than the parent's."


def kind_of(obj: object) -> str | None:
    """Return the name of a value's class, its own if it is a class, or None if loading failed."""
    if id(obj) in placeholder.failed:
        return None
    return names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]


def progress_of(obj: Any) -> object:
    """Return how far a generator has got, and None for anything else."""
    if type(obj) is not GeneratorType or obj.gi_frame is None:
        return None
    values = obj.gi_frame.f_locals.items()
    return obj.gi_frame.f_lasti, {k: v for k, v in values if graph.is_plain(v)}


def checksum_of(obj: object) -> object:
    """Return an adapter's checksum of a value's contents, or None if no adapter has one."""
    checksum = find_for_class(CHECKSUMS, type(obj))
    try:
        return None if checksum is None else checksum(obj)
    except Exception:
        return float("nan")  # It equals no checksum.


def open_files() -> dict[int, os.stat_result]:
    """Return the status of each open descriptor, other than the standard streams'."""
    statuses = {}
    for descriptor in descriptor_table.open_files():
        with contextlib.suppress(OSError):
            statuses[descriptor] = os.fstat(descriptor)
    return statuses


def is_file_being_written(descriptor: int, status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return stat.S_ISREG(status.st_mode)  # A descriptor's mode cannot be read there.
    else:
        import fcntl

        modes = os.O_WRONLY | os.O_RDWR
        return stat.S_ISREG(status.st_mode) and bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & modes)


class _Refused(BaseException):
    """Stops a statement. Not an `Exception`, so that the statement's own handlers miss it."""


class _AuditHook:
    """Stops the thread whose ident is `thread` from changing a file, or starting a program."""

    def __init__(self) -> None:
        self.thread: int | None = None
        self._new_files: set[object] = set()  # A rerun may change the files that it has made.
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.thread is None or self.thread != _thread.get_ident():
            return
        if event in _STARTING and not _is_querying_the_system():
            raise _Refused("start or stop a program")
        if event in _CHANGING or (event == "open" and arguments[2] & _WRITING):
            name = arguments[0]
            if type(name) is int or name in self._new_files or "__pycache__" in str(name):
                return
            if os.path.isfile(name) or (os.path.isdir(name) and event != "open"):
                raise _Refused(f"change {name}")
            self._new_files.add(name)


_audit_hook = functools.cache(_AuditHook)  # An audit hook cannot be removed, so there is only one.


def _is_querying_the_system() -> bool:
    """Whether the caller is `ctypes.util` or `platform`, which run programs such as `ldconfig`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in ("ctypes.util", "platform"):
        frame = frame.f_back
    return frame is not None


@contextlib.contextmanager
def _noting_unrepeatable_calls() -> Iterator[list[str]]:
    """Give a list that holds the name of the last `_UNREPEATABLE` function that a block calls."""
    called: list[str] = []

    def profile(_frame: object, event: str, function: Any) -> None:
        if event == "c_call" and _UNREPEATABLE.search(name := getattr(function, "__name__", "")):
            called[:] = [name]  # The last is enough.

    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield called
    finally:
        sys.setprofile(before)


def run(reruns: list[Rerun]) -> Iterator[Loss]:
    """Run each module's statements, put their values in place, and yield what may differ."""
    old_parts = {
        (rerun.module, value.route): tuple(_along(rerun.module, value.route))
        for rerun in reruns
        for value in rerun.values
    }
    holders = _holders_of([part for parts in old_parts.values() for part in parts])
    for rerun in reruns:
        namespace = namespace_of(sys.modules[rerun.module])
        before = namespace.copy()
        try:
            with _noting_unrepeatable_calls() as unrepeatable:
                failure, skipped = _execute(rerun, namespace)
            new_parts = [_along(rerun.module, value.route) for value in rerun.values]
        finally:
            _state.kept_alive.append(namespace.copy())  # The new values may need the other results.
            namespace.clear()
            namespace.update(before)
        for value, new in zip(rerun.values, new_parts, strict=True):
            name, old = value.route[0][1], old_parts[rerun.module, value.route]
            path = path_of_global(rerun.module, name)
            if not failure and _replace(holders, value, old, new):
                if skipped:
                    yield _skipped_calls(path, skipped)
                is_accepted = (rerun.module, name) in worker_options.overrides
                if not is_accepted and (cause := _why_different(value, new[-1], unrepeatable)):
                    yield Loss.of_remade(path, cause)
            elif value.is_lazy:
                _unset(namespace, value.route, old)
            elif failure and old and placeholder.is_placeholder(old[-1]):
                placeholder.add_cause(old[-1], failure)


def _why_different(value: RemadeValue, made: object, unrepeatable: list[str]) -> str | None:
    """Return why a value that was made again may not equal the parent's, or None."""
    if value.checksum is not None:
        _adapters.load()
        return None if checksum_of(made) == value.checksum else _OTHER_CONTENTS
    return f"Making it calls {unrepeatable[-1]}, whose result differs." if unrepeatable else None


def _replace(holders: list[Any], value: RemadeValue, old: Sequence[Any], new: list[Any]) -> bool:
    """Put a remade value in place, and say whether that could be done.

    `old` and `new` are the objects along its route, before the rerun and after it.
    """
    if len(old) < len(value.route):
        return False
    if len(new) < len(old):  # As when a new connection pool is empty: replace the whole pool.
        index = next((i for i, part in enumerate(old[: len(new)]) if _is_of_library(part)), None)
        if index is None or type(new[index]) is not type(old[index]) or new[index] is old[index]:
            return False
    else:
        index, made = len(old) - 1, new[len(old) - 1]
        is_alike = value.kind in (None, kind_of(made)) and not placeholder.is_placeholder(made)
        if made is old[index] or not is_alike or progress_of(made) != value.progress:
            return False
    replace_in(holders, old[index], new[index])
    if index and issubclass(type(old[index - 1]), type):  # CPython caches lookups in classes.
        layout.set_class_attribute(old[index - 1], value.route[index][1], new[index])
    return True


def _is_of_library(obj: object) -> bool:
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
    """Run the statements. Return why that was given up, if it was, and the skipped calls' lines."""
    already_open, skipped = open_files().keys(), []
    for code in map(marshal.loads, rerun.codes):
        # If the rerun has opened a socket or a file to write, the parent has already made this call
        # on the same server or file, so it must not be made twice.
        if code.co_name == CALL and any(
            stat.S_ISSOCK(status.st_mode) or is_file_being_written(descriptor, status)
            for descriptor, status in open_files().items()
            if descriptor not in already_open
        ):
            skipped.append(next(line for _, _, line in code.co_lines() if line))
            continue
        _audit_hook().thread = _thread.get_ident()
        try:
            with mp.importing_main(), placeholder.loading():
                exec(code, namespace)
        except _Refused as refusal:
            return f"The statement that made it was not run again, as it would {refusal}.", skipped
        except (Exception, SystemExit) as error:
            summary = placeholder.error_summary(error)
            return f"Running the statement that made it raised {summary}", skipped
        finally:
            _audit_hook().thread = None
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
    """Whether an attribute exists from the start. If not, code tests for it with `hasattr`."""
    code = getattr(type(holder).__init__, "__code__", None)
    return isinstance(holder, type) or (code is not None and name in code.co_names)


def retry_failed_loads() -> None:
    """Try once more what has failed to load: its hooks may have needed a library's state."""
    made: dict[int, object] = {}  # By the id of the placeholder.
    for key, calls in list(placeholder.calls.items()):
        with contextlib.suppress(Exception), placeholder.loading():
            for function, args in calls:  # The first makes the object, and the rest fill it.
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
    referrers = gc.get_referrers(*objects) if objects else []
    holders = [obj for obj in referrers if obj is not objects and obj is not placeholder.failed]
    # `__main__` is older than the snapshot, so an earlier `gc.freeze()` may have hidden its dict.
    return [*holders, *map(namespace_of, user_modules().values())]


def replace_in(holders: list[Any], old: object, new: object) -> None:
    """Put one object for another in the dicts, lists, cells and slots that hold it."""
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

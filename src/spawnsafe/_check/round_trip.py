"""Sends an object to a child of stock spawn and back, for `testing.assert_spawn_safe`."""

from __future__ import annotations

import contextlib
import copyreg
import io
import multiprocessing
import pickle
import threading
import traceback
from typing import Any

from .._compat import mp
from .._inspect import names
from .._launch import public_context
from . import fresh_import, output, pickling, user_code
from .findings import each_once

_EXIT_TIMEOUT = 5  # Seconds that the child has to exit, before it is killed.


class _ParentObject:
    """Stands in the child for a lock, queue or pipe, which can be pickled only during a start."""

    def __init__(self, index: int) -> None:
        self.index = index


def _dumps(obj: object, left_behind: list[object]) -> bytes:
    """Pickle an object. Of multiprocessing's objects, send only indexes into `left_behind`."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if type(part) is _ParentObject:
                return part.index
            module = names.name_of(type(part))[0]
            if mp.is_stock(module) or module == public_context.__name__:
                left_behind.append(part)
                return len(left_behind) - 1
            return None

    file = io.BytesIO()
    pickler = Pickler(file)
    # torch's reducers would move the object's tensors to shared memory.
    harmless = {k: v for k, v in mp.registered_reducers().items() if not mp.passes_a_handle(v)}
    pickler.dispatch_table = {**copyreg.dispatch_table, **harmless}
    pickler.dump(obj)
    return file.getvalue()


def _loads(message: bytes, find: Any) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: Any) -> Any:
            return find(index)

    return Unpickler(io.BytesIO(message)).load()


def _echo(connection: Any) -> None:
    try:
        connection.send((_dumps(_loads(connection.recv_bytes(), _ParentObject), []), None))
    except BaseException:
        connection.send((None, traceback.format_exc()))


def round_trip(obj: object, name: str, timeout: float) -> tuple[Any, str | None]:
    """Return `(copy, None)`, or `(None, a description of what has gone wrong)`."""
    findings = pickling.PickleWalk([(name, obj)]).findings()
    findings += filter(None, [fresh_import.missing_main_guard()])
    failure = f"{name} would not survive stock spawn"
    if findings:
        site = user_code.calling_site()
        located = (f if f.site[0] else f.with_site("started", site) for f in findings)
        return None, f"{failure}:\n\n{output.as_text(each_once(located))}"
    left_behind: list[object] = []
    try:
        answer, problem = _through_child(_dumps(obj, left_behind), timeout)
        if problem is None:
            return _loads(answer, left_behind.__getitem__), None
    except Exception:
        problem = f"Pickling it, or loading the copy, raised:\n{traceback.format_exc()}"
    return None, f"{failure}. {problem}"


def _through_child(message: bytes, timeout: float) -> tuple[bytes, str | None]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_echo, args=(theirs,), daemon=True)
    with ours:
        with theirs:
            child.start()
        sender = threading.Thread(target=_send, args=(ours, message), daemon=True)
        sender.start()  # A child that hangs in its imports would never read.
        try:
            if not ours.poll(timeout):
                return b"", f"The child had not loaded it after {timeout:g} seconds."
            answer, error = ours.recv()
            child.join(_EXIT_TIMEOUT)
            return answer, error and f"In the child, it raised:\n{error}"
        except (EOFError, OSError):
            child.join(_EXIT_TIMEOUT)
            return b"", f"The child ended with exit code {child.exitcode}."
        finally:
            child.kill()
            child.join()
            sender.join()


def _send(connection: Any, message: bytes) -> None:
    with contextlib.suppress(OSError):  # The child has ended, which the other thread will find.
        connection.send_bytes(message)

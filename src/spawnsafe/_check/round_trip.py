"""Sends an object to a child of stock spawn and back."""

from __future__ import annotations

import contextlib
import copyreg
import io
import multiprocessing
import pickle
import sys
import threading
import traceback
from typing import Any

from .._compat import mp
from .._inspect import names
from .._launch import public_context
from . import imports, output, pickling, scope
from .findings import each_once

_LAST_WORDS = 5  # Seconds.


class _Stays:
    """In the child, a lock, queue or pipe of the parent's. Under spawn, it would be inherited."""

    def __init__(self, place: int) -> None:
        self.place = place


def _dumps(obj: object, staying: list[object]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if type(part) is _Stays:
                return part.place
            home = names.name_of(type(part))[0]
            if home.partition(".")[0] in mp.PACKAGES or home == public_context.__name__:
                staying.append(part)
                return len(staying) - 1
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
        def persistent_load(self, place: Any) -> Any:
            return find(place)

    return Unpickler(io.BytesIO(message)).load()


def _echo(connection: Any) -> None:
    try:
        connection.send((_dumps(_loads(connection.recv_bytes(), _Stays), []), None))
    except BaseException:
        connection.send((None, traceback.format_exc()))


def round_trip(obj: object, name: str, timeout: float) -> tuple[Any, str | None]:
    """Return the copy, or else what has gone wrong."""
    found = [*pickling.Survey([(name, obj)]).findings(), *filter(None, [imports.missing()])]
    failure = f"{name} would not survive stock spawn"
    if found:
        site = scope.own_site(sys._getframe())
        located = (one if one.site[0] else one.with_site("started", site) for one in found)
        return None, f"{failure}:\n\n{output.as_text(each_once(located))}"
    staying: list[object] = []
    try:
        answer, problem = _through_child(_dumps(obj, staying), timeout)
        if problem is None:
            return _loads(answer, staying.__getitem__), None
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
            child.join(_LAST_WORDS)
            return answer, error and f"In the child, it raised:\n{error}"
        except (EOFError, OSError):
            child.join(_LAST_WORDS)
            return b"", f"The child ended with exit code {child.exitcode}."
        finally:
            child.kill()
            child.join()
            sender.join()


def _send(connection: Any, message: bytes) -> None:
    with contextlib.suppress(OSError):  # The child has ended, which the other thread will find.
        connection.send_bytes(message)

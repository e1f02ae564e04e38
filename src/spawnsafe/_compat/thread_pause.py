"""Makes the parent's other threads wait while one of them, the *owner*, takes a snapshot.

A snapshot must be of one moment, as a fork is, but Python has no call that stops a thread. So
`thread_hooks` has each thread call `ThreadPause.wait` at its next line. A thread can be anywhere by
then, and may hold a lock that the owner comes to need: the lock of an import, of h5py, or of one of
the program's objects. So no thread waits for an owner that is itself blocked. It goes on, line by
line, until the owner does, and then waits again, now without that lock.
"""

from __future__ import annotations

import _thread
import contextlib
import threading
from collections.abc import Callable, Iterator
from opcode import opname
from time import sleep
from types import CodeType
from typing import Any

from .. import _state
from . import signals
from .yielding_lock import Waiting, other_frames, own_ident

_POLL_SECONDS, _MOST_POLLS = 0.005, 200
_BETWEEN_BLOCKS = (  # The instructions that lead into, out of, or round a block.
    *("NOP", "JUMP", "EXTENDED_ARG", "LOAD_COMMON_CONSTANT"),
    *("POP_BLOCK", "POP_EXCEPT", "PUSH_EXC_INFO", "WITH_EXCEPT_START", "RERAISE"),
)

current: _state.Value[ThreadPause | None] = _state.Value(None, _state.AFTER_FORK)


class ThreadPause:
    """One period in which the other threads wait."""

    def __init__(self, threads: set[int]) -> None:
        self.threads = threads  # Not those that start later, such as the owner's own helpers.
        self._waiting = Waiting()
        self._times_released = 0
        self._polls_left = _MOST_POLLS
        self._lock: Any = _held_lock()  # The owner holds this for as long as the others must wait.
        self._may_wait: Callable[[], bool] | None = lambda: True  # None once the pause has ended.

    @property
    def disturbances(self) -> int:
        """A count that goes up whenever other threads are let run."""
        return self._waiting.times_given_up + self._times_released

    def wait(self) -> None:
        """In another thread, wait until the pause ends, or the owner needs this one to go on."""
        while (may_wait := self._may_wait) is not None and may_wait():
            lock = self._lock
            with signals.deferred():  # The main thread would run their handlers as it waits.
                if not self._waiting.acquire(lock):
                    return
                lock.release()

    def let_run_until(self, is_done: Callable[[], bool]) -> bool:
        """In the owner, let the other threads go on, each until it finds `is_done()` true.

        Returns False once the time that one pause has for this is used up.
        """
        if self._polls_left <= 0:
            return False
        self._times_released += 1
        self._may_wait = is_done
        earlier, self._lock = self._lock, _held_lock()
        earlier.release()
        times_done = 0
        while times_done < 2 and self._polls_left > 0:  # Twice, so that the others have seen it.
            self._polls_left -= 1
            sleep(_POLL_SECONDS)
            times_done = times_done + 1 if is_done() else 0
        self._may_wait = lambda: True
        return times_done == 2

    def end(self) -> None:
        self._may_wait = None
        self._lock.release()


def _held_lock() -> object:
    lock = _thread.RLock()
    lock.acquire()
    return lock


@contextlib.contextmanager
def other_threads_paused() -> Iterator[ThreadPause]:
    """Pause the other threads. Their own trace and profile functions are left as they were."""
    from . import thread_hooks

    pause = ThreadPause(set(other_frames()))
    if current.value is not None:  # A pickling hook is starting a process.
        yield pause
        return
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, current, "value", None)
        stack.callback(pause.end)
        current.value = pause
        stack.enter_context(thread_hooks.calling_at_each_line(_wait_if_paused))
        yield pause


def _wait_if_paused(code: CodeType, at: int) -> None:
    pause, thread = current.value, own_ident()
    if pause is None or thread not in pause.threads:
        return
    if thread != threading.main_thread().ident or _may_raise_at(code, at):
        pause.wait()


def _may_raise_at(code: CodeType, at: int) -> bool:
    """Whether an exception at an instruction would meet the `try` and `with` around it.

    Only there may the main thread wait, since a signal's handler may raise while it does.
    """
    name, argument = opname[code.co_code[at]], code.co_code[at + 1]
    calls_exit = name == "LOAD_CONST" and code.co_consts[argument] is None  # As a `with` ends.
    return not calls_exit and not name.startswith(_BETWEEN_BLOCKS)

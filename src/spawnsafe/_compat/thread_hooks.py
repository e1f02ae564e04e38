"""Has the other threads call a function at each line, beside any tracer or profiler of theirs.

`thread_pause` uses this. The function gets a code object and an offset in it, which is where its
exceptions are raised.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import itertools
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from .layout import c_api

Hook = Callable[[CodeType, int], None]

_POINTER = ctypes.c_void_p
_own_state = c_api("PyThreadState_Get", _POINTER)

if sys.version_info >= (3, 12):
    _TOOL_IDS = (4, 3, 5, 2, 1, 0)  # Python sets the last four aside for particular tools.
    _suspend_events = c_api("PyThreadState_EnterTracing", None, _POINTER)
    _resume_events = c_api("PyThreadState_LeaveTracing", None, _POINTER)

    @contextlib.contextmanager
    def calling_at_each_line(function: Hook) -> Iterator[None]:
        monitoring, events = sys.monitoring, sys.monitoring.events
        tool = next((free for free in _TOOL_IDS if monitoring.get_tool(free) is None), None)
        callbacks: dict[int, Callable[..., None]] = {
            events.LINE: lambda code, _line: function(code, sys._getframe(1).f_lasti),
            events.JUMP: lambda code, at, _to: function(code, at),  # For a loop on one line.
        }
        with contextlib.ExitStack() as stack:
            if tool is not None:
                monitoring.use_tool_id(tool, "spawnsafe")
                stack.callback(monitoring.free_tool_id, tool)
                _suspend_events(_own_state())  # This thread runs on, at full speed.
                stack.callback(_resume_events, _own_state())
                for event, callback in callbacks.items():
                    monitoring.register_callback(tool, event, callback)
                    stack.callback(monitoring.register_callback, tool, event, None)
                stack.callback(monitoring.set_events, tool, 0)
                monitoring.set_events(tool, events.LINE | events.JUMP)
            yield

else:
    # A PyThreadState has `cframe`, whose first byte says whether any hook is set, and then the
    # hooks. They are written directly: `_PyEval_SetTrace` first runs the audit hooks, during which
    # the thread could end and its state be freed.
    _CFRAME_AT = 56 if sys.version_info >= (3, 11) else 48
    _HOOKS = struct.Struct("4P")  # c_profilefunc, c_tracefunc, c_profileobj, c_traceobj.
    _PROFILE, _TRACE, _OBJECT_AFTER = 0, 1, 2
    _HOOKS_AT, _IS_HOOKED, _PYBUF_WRITE = _CFRAME_AT + 8, 255, 0x200
    _view = c_api(
        "PyMemoryView_FromMemory", ctypes.py_object, _POINTER, ctypes.c_ssize_t, ctypes.c_int
    )
    _first_state = c_api("PyInterpreterState_ThreadHead", _POINTER, _POINTER)
    _next_state = c_api("PyThreadState_Next", _POINTER, _POINTER)
    _interpreter = c_api("PyInterpreterState_Get", _POINTER)
    _add_reference = c_api("Py_IncRef", None, ctypes.py_object)
    _Key = tuple[int, bytes]  # A thread's state, and its hooks.

    class _HookObject:
        """The object of a hook whose C function is `PyObject_IsTrue`, which calls `__bool__`.

        Unlike a callback from ctypes, that lets an exception through. Unlike `sys.settrace`'s
        function, it gets the lines of frames that are already running.
        """

        function: Hook

        def __bool__(self) -> bool:
            frame = sys._getframe(1)
            self.function(frame.f_code, max(frame.f_lasti, 0))
            return False

        def __call__(self, *_event: object) -> None:
            """Do nothing, in a thread that has passed this from `sys.gettrace` to `settrace`."""

    _hook = _HookObject()

    @contextlib.contextmanager
    def calling_at_each_line(function: Hook) -> Iterator[None]:
        _hook.function = function
        is_true = ctypes.cast(ctypes.pythonapi["PyObject_IsTrue"], _POINTER).value
        changes = {}
        for state, hooks in _replace_hooks({}):
            if state != _own_state():
                words = list(_HOOKS.unpack(hooks))
                # A tracer must not miss an event, so such a thread is hooked at its calls instead.
                chosen = _PROFILE if words[_TRACE] else _TRACE
                words[chosen], words[chosen + _OBJECT_AFTER] = is_true, id(_hook)
                changes[state, hooks] = _HOOKS.pack(*words)
                _add_reference(_hook)  # A thread that ends, or sets a hook, drops a reference.
        try:
            _replace_hooks(changes)
            yield
        finally:
            _replace_hooks({(state, new): old for (state, old), new in changes.items()})

    def _replace_hooks(changes: dict[_Key, bytes]) -> list[_Key]:
        """Give new hooks to each thread that lives and still has the old ones. Return all the old.

        Each step is a lazy iterator, and one call runs them all. With no bytecode in between, no
        thread can end meanwhile.
        """
        flags = {key: _IS_HOOKED * any(hooks) for key, hooks in changes.items()}
        states: list[int] = []
        keys: list[_Key] = []
        changed: list[_Key] = []

        def views(addresses: Iterable[int], offset: int, size: int) -> Iterator[memoryview]:
            starts = map(operator.add, addresses, itertools.repeat(offset))
            return map(_view, starts, itertools.repeat(size), itertools.repeat(_PYBUF_WRITE))

        def of_changed(offset: int, size: int) -> Iterator[memoryview]:
            return views(map(operator.itemgetter(0), changed), offset, size)

        first = map(_first_state, [_interpreter()])
        rest = itertools.takewhile(bool, map(_next_state, states))
        present = zip(states, map(bytes, views(states, _HOOKS_AT, _HOOKS.size)), strict=True)
        cframes = map(int.from_bytes, of_changed(_CFRAME_AT, 8), itertools.repeat(sys.byteorder))
        write: Any = operator.setitem
        whole, start = itertools.repeat(slice(None)), itertools.repeat(0)
        steps = itertools.chain(
            map(states.extend, [first, rest]),
            map(keys.extend, [present]),
            map(changed.extend, [filter(changes.__contains__, keys)]),
            map(write, of_changed(_HOOKS_AT, _HOOKS.size), whole, map(changes.get, changed)),
            map(write, views(cframes, 0, 1), start, map(flags.get, changed)),
        )
        collections.deque(steps, maxlen=0)
        return keys

"""Stops a rerun, and any thread that it starts, from acting on anything outside its worker.

An audit hook sees what Python does to files and programs, and a profile function sees calls on
connections. Neither sees into compiled code: see `changed_file_among` and `_compat.landlock`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import socket
import stat
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any, NoReturn

from .. import _state
from .._compat import descriptor_table, mp
from .._compat.layout import namespace_of
from .._inspect import threads
from .._inspect.ownership import (
    defining_module,
    is_user_module,
    is_user_namespace,
    is_user_object,
    package_of,
    user_modules,
)

# Audit events whose first argument is a file that they change, and events that act in other ways.
_CHANGES_FILE = re.compile(
    r"os\.(remove|rename|rmdir|mkdir|truncate|link|symlink|chmod|chown|chflags|utime|\w+xattr)$"
)
_ACTS = re.compile(
    r"subprocess\.|os\.(system|exec|posix_spawn|spawn|fork|kill|startfile)|socket\.send|syslog\."
    r"|_winapi\.(Create|Open|Terminate)Process|_winapi\.CopyFile|winreg\.(Set|Delete|Create)"
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_TRUNC | os.O_CREAT
# The names of C functions whose results differ from one process to the next.
_UNREPEATABLE = re.compile(r"rand|^generate|^(time|time_ns|now|utcnow|today)$")
_CLOCK_TICK = 0.016  # Seconds by which the time of a file may lag behind `time.time()`.
_MOST_ENTRIES = 10_000  # To look at in one folder, or beneath it.

_thread_state = threading.local()  # Its `barrier` is there in the threads of a rerun.
# During a rerun: its barrier, which binds every new thread, and the idents of the older threads.
_in_force: list[tuple[Barrier, set[int]]] = _state.container([])


class Refused(BaseException):
    """Stops a statement. Not an `Exception`, so that the statement's own handlers miss it."""


class Barrier:
    """For one rerun, which may write in `scratch` alone. `began` is when the program began."""

    def __init__(self, began: float, scratch: str) -> None:
        self.refusal: str | None = None  # What the statements would have done.
        self.doubt: str | None = None  # Why their result may differ from the parent's.
        self._began, self._scratch = began, os.path.join(scratch, "")
        self._undo = contextlib.ExitStack()
        self._new_databases: list[Any] = []  # SQLite's connections, still being initialised.
        self._seen_sockets = set(descriptor_table.open_files())  # And all that was open before.
        self._uses_driver = False

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        _add_audit_hook()
        with self._undo as undo:
            if "sqlite3" in sys.modules:
                from .._adapters import sqlite

                undo.enter_context(sqlite.all_read_only())
            profile = sys.getprofile()
            _thread_state.barrier = self
            _in_force.append((self, set(sys._current_frames())))
            sys.setprofile(self._profile)
            try:
                yield
            finally:
                sys.setprofile(profile)
                _in_force.clear()
                del _thread_state.barrier

    def _refuse(self, action: str) -> NoReturn:
        self.refusal = self.refusal or action
        raise Refused(action)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and type(arguments[0]) is not int and not arguments[2] & _WRITING:
            self._note_read(arguments[0])
        elif event == "open" or _CHANGES_FILE.match(event):
            if not self._is_harmless_change(event, arguments):
                self._refuse(f"change {arguments[0]}")
        elif _ACTS.match(event) and not _is_querying_the_system():
            self._refuse(f"act outside its process, by {event}")
        elif event == "socket.connect":  # `_profile` sees what Python sends on this one.
            if sys.getprofile() is None:  # CPython drops a profile function that has raised.
                self._refuse("connect to a server")
            self._seen_sockets.add(arguments[0].fileno())
        elif event == "sqlite3.connect":
            name, _, options = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")
            is_in_memory = name in ("", ":memory:") or "mode=memory" in options
            if sys.getprofile() is None or not (is_in_memory or os.path.exists(name)):
                self._refuse(f"change {name}")
            self._note_read(name)
        elif event == "sqlite3.connect/handle":
            self._new_databases.append(arguments[0])

    def _note_read(self, path: Any) -> None:
        if _has_changed(path, self._began) and not self._is_in_scratch(path):
            self.doubt = f"Making it reads {os.fsdecode(path)}, which has changed during this run."

    def _is_in_scratch(self, path: Any) -> bool:
        return os.path.join(os.path.abspath(os.fsdecode(path)), "").startswith(self._scratch)

    def _is_harmless_change(self, event: str, arguments: tuple[Any, ...]) -> bool:
        paths = [part for part in arguments[: 1 if event == "open" else 2] if type(part) is not int]
        if not paths:  # It is a descriptor, and one that leads to a file cannot have been opened.
            return True
        if event == "os.mkdir" and os.path.isdir(paths[0]):  # It fails, as `exist_ok` expects.
            return True
        if event in ("os.remove", "os.rmdir") and arguments[1] != -1:  # `rmtree` gives a folder.
            inside = (os.stat(folder) for folder, _, _ in os.walk(self._scratch))
            return any(os.path.samestat(os.fstat(arguments[1]), status) for status in inside)
        paths = [path for path in paths if isinstance(path, (str, bytes, os.PathLike))]
        return all(path == os.devnull or self._is_in_scratch(path) for path in paths)

    def _follow_thread(self, thread: object) -> None:
        """Let a library's thread start, with this barrier for as long as it lives."""
        if not isinstance(thread, threading.Thread) or is_user_object(thread):
            self._refuse("start a thread")
        if is_user_object(getattr(thread, "_target", None)):
            self._refuse("start a thread")

        def profile(frame: FrameType, event: str, callee: object) -> None:
            if event == "call" and is_user_namespace(frame.f_globals):
                self._refuse("start a thread")
            self._profile(frame, event, callee)

        def run() -> None:
            del thread.run
            _thread_state.barrier = self
            sys.setprofile(profile)
            thread.run()

        vars(thread)["run"] = run

    def _profile(self, frame: FrameType, event: str, callee: object) -> None:
        if self._new_databases:
            from .._adapters import sqlite

            self._undo.enter_context(sqlite.read_only(self._new_databases.pop(), is_new=True))
            self._new_databases.clear()  # That call makes and closes samples of its own.
        if event == "call" and frame.f_back is not None:
            module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
            is_block = module.endswith(".shared_memory") and mp.is_stock(module)
            if is_block and name == "__init__" and frame.f_locals.get("name") is not None:
                self._refuse("open shared memory that the parent may be using")
            self._check_call(frame.f_back, module, name)
        elif event == "c_call":
            name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
            module = getattr(callee, "__module__", None) or defining_module(owner)
            is_socket = isinstance(owner, socket.SocketType) or type(owner).__name__ == "_SSLSocket"
            if is_socket and name.startswith(("send", "write")) and not _is_download(frame):
                self._refuse("send something to a server")
            if module == "_thread" and name.startswith("start_"):  # No audit event before 3.12.
                self._follow_thread(frame.f_locals.get("self"))
            if (module, name) == ("sqlite3", "backup"):  # It takes no notice of `query_only`.
                self._refuse("overwrite a database")
            if _UNREPEATABLE.search(name):
                self.doubt = f"Making it calls {name}, whose result differs."
            self._check_call(frame, module, name)

    def _check_call(self, caller: FrameType, module: str, name: str) -> None:
        """Let the user's code have a library connect to a server, and no more than that."""
        package = package_of(module)
        is_library = package not in ("", "spawnsafe") and not is_user_module(module)
        if is_library and is_user_namespace(caller.f_globals):
            if name != "cursor" and self.has_connected():
                self._refuse(f"call {name} on a connection to a server")
            self._uses_driver |= "apilevel" in namespace_of(sys.modules.get(package))  # PEP 249.

    def has_connected(self) -> bool:
        """Whether compiled code may have a connection to a server, on which no hook sees writes."""
        for number, (kind, _, _) in descriptor_table.open_files().items():
            if kind == stat.S_IFSOCK and number not in self._seen_sockets:
                with contextlib.suppress(OSError), socket.socket(fileno=os.dup(number)) as copy:
                    if type(copy.getpeername()) is tuple or self._uses_driver:  # Not local, or SQL.
                        return True
        return self._uses_driver and sys.platform == "win32"  # Sockets cannot be listed there.


@functools.cache  # An audit hook cannot be removed, so there is only one.
def _add_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if (barrier := vars(_thread_state).get("barrier")) is not None:
            barrier.audit(event, arguments)
        elif _in_force and threading.get_ident() not in _in_force[0][1]:
            _in_force[0][0].audit(event, arguments)

    sys.addaudithook(hook)


def _is_querying_the_system() -> bool:
    """Whether the caller is `ctypes.util` or `platform`, which run programs such as `ldconfig`."""
    callers = (frame.f_globals.get("__name__") for frame in threads.stack_from(sys._getframe()))
    return not {"ctypes.util", "platform"}.isdisjoint(callers)


def _is_download(frame: FrameType) -> bool:
    """Whether a frame is sending an HTTP request that by definition changes nothing."""
    values = (
        v for f in itertools.islice(threads.stack_from(frame), 4) for v in f.f_locals.values()
    )
    return any(type(value) is bytes and value.startswith((b"GET ", b"HEAD ")) for value in values)


def _has_changed(path: Any, since: float) -> bool:
    """Whether a path leads to a file, other than code, that was made or changed after some time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    is_data = stat.S_ISREG(status.st_mode) and not os.fsdecode(path).endswith((".py", ".pyc"))
    is_stored = not os.fsdecode(os.path.realpath(path)).startswith(("/proc/", "/sys/"))
    return is_data and is_stored and max(status.st_mtime, status.st_ctime) > since - _CLOCK_TICK


def changed_file_among(texts: Collection[str], since: float) -> str | None:
    """Return a file that has changed since some time, and whose name some texts may help to spell.

    If compiled code wrote or deleted a file when the parent ran a statement, that file is now gone
    or new. So a statement can harm only such files, and only if it can name them.
    """
    sources = (str(namespace_of(module).get("__file__")) for module in user_modules().values())
    homes = {
        os.getcwd(),
        tempfile.gettempdir(),
        *map(os.path.dirname, map(os.path.abspath, sources)),
    }
    names = {os.path.basename(os.path.normpath(text)) for text in texts}
    words = {word for name in names for word in re.findall(r"[\w.-]{3,}", name)}
    paths = [os.path.abspath(text) for text in texts if "\0" not in text and text]
    for folder in (homes | set(map(os.path.dirname, paths))) - {tempfile.gettempdir()}:
        named = (e for e in _entries(folder) if e.name in names or any(w in e.name for w in words))
        paths += (entry.path for entry in named)
    for path in set(paths):
        is_home = any(os.path.join(home, "").startswith(os.path.join(path, "")) for home in homes)
        walk = () if is_home else os.walk(path)
        beneath = (os.path.join(folder, name) for folder, _, files in walk for name in files)
        for file in itertools.chain([path], itertools.islice(beneath, _MOST_ENTRIES)):
            if _has_changed(file, since):
                return file
    return None


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from itertools.islice(entries, _MOST_ENTRIES)

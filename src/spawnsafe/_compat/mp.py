"""Reaches the private state of `multiprocessing`: processes, start-up, exit, locks and queues.

Launchers, guards and adapters call these, in the parent and in workers, to avoid private names. The
third-party `multiprocess` is a copy of `multiprocessing` that pickles with dill. So a function here
either takes a `package`, which is one of `PACKAGES`, or acts on each of them that is imported.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from . import descriptor_table, imports, layout
from .records import NamedTuple

PACKAGES = ("multiprocessing", "multiprocess")
NO_PROCESS = "<no process>"  # As a process name, tells our `get_preparation_data` that none starts.
# The prefixes of the keys that the stock `get_preparation_data` returns.
_STOCK_PREPARATION = ("log_", "authkey", "name", "sys_", "orig_dir", "dir", "start_", "init_main")
# Attributes that a queue does not take to a worker. By row: those of an executor's `_SafeQueue`,
# then those that `Queue._reset` makes anew, and last those that we add to supervise a pool.
PER_PROCESS_QUEUE_ATTRIBUTES = frozenset(
    {"pending_work_items", "thread_wakeup", "shutdown_lock"}
    | {"_notempty", "_buffer", "_thread", "_jointhread", "_joincancelled", "_close"}
    | {"_send_bytes", "_recv_bytes", "_poll", "put", "full", "_spawnsafe_guard"}
)


class ProcessCall(NamedTuple):
    """What `BaseProcess.run` calls."""

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def is_stock(module: str) -> bool:
    """Whether a module is in one of `PACKAGES`. A user's own `multiprocess.py` is not."""
    package = module.partition(".")[0]
    if package == "multiprocess":
        return "_concrete_contexts" in layout.namespace_of(sys.modules.get("multiprocess.context"))
    return package == "multiprocessing"


def is_stock_or_ours(module: str) -> bool:
    return is_stock(module) or module.partition(".")[0] == "spawnsafe"


def when_imported(callback: Callable[[str], object]) -> None:
    """Call back with the name of each of `PACKAGES`, now or once it is imported."""

    def call_if_stock(package: str) -> None:
        if is_stock(package):
            callback(package)

    for package in PACKAGES:
        imports.when_imported(package, functools.partial(call_if_stock, package))


def submodule(package: str, name: str) -> Any:
    return importlib.import_module(f"{package}.{name}")


def loaded_submodules(name: str) -> list[Any]:
    """Return the module of this name from each package that has imported it."""
    modules = (sys.modules.get(f"{package}.{name}") for package in filter(is_stock, PACKAGES))
    return [module for module in modules if module is not None]


def package_of(obj: object) -> str:
    """Return the package from whose classes a process, queue or lock descends."""
    tops = (str(cls.__module__).partition(".")[0] for cls in reversed(type(obj).__mro__))
    return next(filter(is_stock, tops))


@contextlib.contextmanager
def spawning(popen: object) -> Iterator[None]:
    """Pose as a process start, so that locks and queues pickle. `popen` is given their handles."""
    before = [(context, context.get_spawning_popen()) for context in loaded_submodules("context")]
    for context, _ in before:
        context.set_spawning_popen(popen)
    try:
        yield
    finally:
        for context, previous in before:
            context.set_spawning_popen(previous)


def mark_passed_handles() -> Callable[[], None]:
    """Return an undo function, which drops the descriptors added to `Popen._fds` from now on."""
    passed = getattr(submodule(PACKAGES[0], "context").get_spawning_popen(), "_fds", [])
    return functools.partial(passed.__delitem__, slice(len(passed), None))


def abandon_start() -> None:
    """End a child whose `Process` failed to pickle. On Windows it runs, and would print errors."""
    popen = submodule(PACKAGES[0], "context").get_spawning_popen()
    if hasattr(popen, "_handle"):
        popen.terminate()


def registered_reducers() -> dict[type, Callable[[Any], Any]]:
    """Return the reducers that were registered for sending between processes."""
    reducers = {}
    for reduction in reversed(loaded_submodules("reduction")):
        reducers.update(reduction.ForkingPickler._extra_reducers)
    return reducers


def name_for_caller(frame: FrameType, name: str) -> str:
    """Return what a context's `get_start_method` should tell the code running in `frame`.

    `SemLock.__init__` is told "spawn", or it would unlink the name by which workers open the lock.
    `ProcessPoolExecutor` is told "fork", so that it starts all workers at the first `submit`,
    unless it has `max_tasks_per_child`, which it refuses under fork. Other callers are told `name`.
    """
    module = frame.f_globals.get("__name__")
    if module in ("multiprocessing.synchronize", "multiprocess.synchronize"):
        return "spawn"
    if module == "concurrent.futures.process":
        return "fork" if frame.f_locals.get("max_tasks_per_child") is None else "spawn"
    return name


def call_of(process: Any) -> ProcessCall:
    """Return the target and arguments of a process. `BaseProcess.start` ends by deleting them."""
    state = vars(process)
    return ProcessCall(state.get("_target"), state.get("_args", ()), state.get("_kwargs", {}))


def set_call(process: Any, target: object, arguments: tuple[Any, ...]) -> None:
    """Replace the target and arguments of a process that has not run yet."""
    process._target, process._args = target, arguments


def is_daemon(process: Any) -> bool:
    """Whether a process was made daemonic, even if a subclass overrides `daemon` to hide that."""
    return bool(process._config.get("daemon"))


def hide_sentinel(process: Any) -> None:
    """Remove `process.sentinel`, the handle that `Pool` waits on, from a worker that never ran."""
    process.__class__ = type(type(process).__name__, (type(process),), {"sentinel": property()})


def identity_of(process: Any) -> dict[str, Any]:
    """Return the attributes in which the processes of one pool differ."""
    return {"_name": process._name, "_identity": process._identity}


def number_of(process: Any) -> int:
    """Return a process's serial number in its parent: the 3 of "Process-3"."""
    return int(process._identity[-1])


def is_exiting() -> bool:
    """Whether `util._exit_function` has begun to clean up after this process."""
    return any(util.is_exiting() for util in loaded_submodules("util"))


def may_start_processes() -> bool:
    """Whether this process is no daemon, and is not importing `__main__` for stock spawn."""
    process = submodule(PACKAGES[0], "process").current_process()
    return not is_daemon(process) and not getattr(process, "_inheriting", False)


def first_folder() -> object:
    """Return the folder that was current when the program imported multiprocessing."""
    return submodule(PACKAGES[0], "process").ORIGINAL_DIR


def launcher_of(context: Any) -> object:
    """Return the `_Popen` of a context's processes. None stands for the default, left unfixed."""
    default = submodule(PACKAGES[0], "context")._default_context
    if context is None or context is default:
        context = default._actual_context or default._default_context
    return context.Process._Popen


def manager_addresses() -> list[object]:
    """Return the addresses of the `Manager`s for which this process has proxies."""
    proxies = (managers.BaseProxy for managers in loaded_submodules("managers"))
    return [address for proxy in proxies for address in list(proxy._address_to_local)]


def has_children() -> bool:
    """Whether a process started from this one may still be running."""
    return any(process._children for process in loaded_submodules("process"))


def after_fork_hooks() -> dict[int, list[tuple[str, Callable[[Any], object]]]]:
    """Map the id of each object given to `register_after_fork` to its (package, function)s."""
    hooks: dict[int, list[tuple[str, Callable[[Any], object]]]] = {}
    for util in loaded_submodules("util"):
        # Copying the dict inside this WeakValueDictionary is one step, whatever other threads add.
        for _, identity, function in util._afterfork_registry.data.copy():
            hooks.setdefault(identity, []).append((util.__package__, function))
    return hooks


def add_after_fork_hook(obj: object, package: str, function: Callable[[Any], object]) -> None:
    """Call `function(obj)` when this worker starts, and in each child that the worker starts."""
    submodule(package, "util").register_after_fork(obj, function)


def run_after_fork_hooks() -> None:
    for util in loaded_submodules("util"):
        util._run_after_forkers()


def flush_streams() -> None:
    """Flush stdout and stderr, as `popen_fork.Popen` does before it forks."""
    submodule(PACKAGES[0], "util")._flush_std_streams()


def unlink_locks_after_children(package: str) -> None:
    """At exit, put off unlinking named locks: a child that is still starting has yet to open them.

    `util._exit_function` runs the finalisers of priority 0 and above, joins the children, and runs
    the rest. So a finaliser of priority 1 moves each `SemLock._cleanup` from priority 0 to -1.
    """
    util = submodule(package, "util")

    def postpone() -> None:
        for key, finalizer in list(util._finalizer_registry.items()):
            if getattr(finalizer._callback, "__qualname__", "") == "SemLock._cleanup":
                # Or else a daemon thread that frees the lock may be killed while it cleans up.
                finalizer._weakref = None
                if util._finalizer_registry.pop(key, None) is not None:
                    finalizer._key = (-1, key[1])
                    util._finalizer_registry[finalizer._key] = finalizer
        _await_calls_of(util.Finalize.__call__.__code__)

    callbacks = (finalizer._callback for finalizer in list(util._finalizer_registry.values()))
    if not any(getattr(callback, "__code__", None) is postpone.__code__ for callback in callbacks):
        util.Finalize(None, postpone, exitpriority=1)


def _await_calls_of(code: object) -> None:
    """Wait, for up to half a second, until no other thread is running this code object."""
    from .yielding_lock import other_frames

    pause = _thread.allocate_lock()  # The program may have mocked time.sleep.
    pause.acquire()

    def is_inside(frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code is not code:
            frame = frame.f_back
        return frame is not None

    for _ in range(250):
        if not any(map(is_inside, other_frames().values())):
            return
        pause.acquire(timeout=0.002)


def tracker_descriptors(package: str) -> dict[str, int]:
    """Return each package's descriptor for its resource tracker. Starts `package`'s tracker."""
    if sys.platform == "win32":
        return {}
    own = submodule(package, "resource_tracker")
    trackers = {
        module.__package__: module._resource_tracker
        for module in loaded_submodules("resource_tracker")
    }
    for tracker in trackers.values():
        # After the program's `os.closerange`, the number may be that of one of its files.
        if tracker._fd is not None and not descriptor_table.is_pipe(tracker._fd):
            tracker._fd = tracker._pid = None
    own.ensure_running()
    return {name: tracker._fd for name, tracker in trackers.items() if tracker._fd is not None}


def adopt_tracker(package: str, descriptor: int) -> None:
    """Make this worker report to its parent's resource tracker."""
    tracker = submodule(package, "resource_tracker")._resource_tracker
    tracker._fd, tracker._pid = descriptor, None


def ensure_main_spec() -> None:
    """Restore `__main__.__spec__`, which spawn reads, and `%reset` and some debuggers remove."""
    layout.namespace_of(sys.modules.get("__main__")).setdefault("__spec__", None)


def preparation(package: str) -> dict[str, Any]:
    """Return what stock spawn would prepare in a worker, less `__main__` and the start method.

    Tools such as coverage add entries, whose unpickling starts the tool in the worker.
    """
    spawn, default = submodule(package, "spawn"), submodule(package, "context")._default_context
    chosen = default._actual_context
    ensure_main_spec()
    try:
        data = spawn.get_preparation_data(NO_PROCESS)
    finally:
        default._actual_context = chosen  # Older Pythons, such as 3.13.0, fix the default if asked.
    prepared = {"authkey": bytes(data["authkey"]), "orig_dir": data["orig_dir"]}
    added = [value for name, value in data.items() if not name.startswith(_STOCK_PREPARATION)]
    if added:
        prepared["added"] = bytes(submodule(package, "reduction").ForkingPickler.dumps(added))
    return prepared


def prepare(package: str, data: dict[str, Any]) -> None:
    """In a worker, apply what `preparation` returned in the parent."""
    for name in dict.fromkeys((PACKAGES[0], package)):
        submodule(name, "spawn").prepare(data)
    if "added" in data:
        submodule(package, "reduction").ForkingPickler.loads(data["added"])


def bootstrap(process: Any, parent_sentinel: int, before_run: Callable[[], None]) -> int:
    """Run a process in this worker and clean up after it as fork would; return the exit code.

    `BaseProcess._bootstrap` calls `_after_fork` just before `run`, and `before_run` replaces it.
    Early 3.10 releases, such as 3.10.4, lack that method and call `util._run_after_forkers` there.
    """
    # `parent_sentinel` is the handle that becomes ready when the parent ends.
    util = submodule(package_of(process), "util")
    is_recent = hasattr(type(process), "_after_fork")
    owner, name = (process, "_after_fork") if is_recent else (util, "_run_after_forkers")
    stock = getattr(owner, name)

    def after_fork() -> None:
        delattr(owner, name) if is_recent else setattr(owner, name, stock)
        before_run()

    setattr(owner, name, after_fork)
    threading: Any = sys.modules.get("threading")
    if threading and threading.get_ident() != (main := threading.main_thread()).ident:
        # gevent's or eventlet's `get_ident` has been carried. `main` would wait for itself.
        threading._active.pop(main.ident, None)
        main._ident = threading.get_ident()
        threading._active[main.ident] = main
    atexit._clear()
    atexit.register(util._exit_function)
    code: int = process._bootstrap(parent_sentinel)
    # Older versions, such as 3.12.1, call `_exit_function` in `_bootstrap`. 3.13 leaves that to
    # atexit, as `popen_fork` sets it up, and so runs a forked child's own atexit hooks too.
    if not is_exiting():
        atexit._run_exitfuncs()
    return code


def interpreter_flags() -> list[str]:
    """Return the options that start another interpreter with this one's settings."""
    import subprocess

    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [*flags, *further_x_options(flags)]


def further_x_options(flags: list[str]) -> list[str]:
    """Return this interpreter's -X options that some flags lack. `subprocess` knows only a few."""
    given = {flag.partition("=")[0] for flag in flags}
    options = (k if v is True else f"{k}={v}" for k, v in sys._xoptions.items() if k not in given)
    return [word for option in options for word in ("-X", option)]


@contextlib.contextmanager
def importing_main() -> Iterator[None]:
    """Make an attempt to start a process raise, as it does while stock spawn imports `__main__`."""
    process = submodule(PACKAGES[0], "process").current_process()
    process._inheriting = True
    try:
        yield
    finally:
        del process._inheriting


def waiting_targets() -> list[object]:
    """Return the targets of the `Process` objects that exist, whether started or not."""
    processes = (one for module in loaded_submodules("process") for one in list(module._dangling))
    return [vars(process).get("_target") for process in processes]


def is_pool_supervisor(thread: object) -> bool:
    """Whether a thread runs `Pool._handle_workers`, which replaces a pool's workers."""
    return getattr(getattr(thread, "_target", None), "__name__", "") == "_handle_workers"


def passes_a_handle(reducer: Callable[[Any], Any]) -> bool:
    """Whether a registered reducer duplicates a handle, or moves memory, when it is called."""
    module, name = str(reducer.__module__), getattr(reducer, "__name__", "")
    has_handle = is_stock(module) and name.endswith(("connection", "socket", "arena", "ctype"))
    return has_handle or module.startswith("torch.multiprocessing")


def is_connection(cls: type) -> bool:
    """Whether a class's instances are ends of a `Pipe`."""
    return any(base.__name__ == "_ConnectionBase" for base in layout.class_field(cls, "__mro__"))


def was_forked() -> bool:
    """Whether the process whose `_bootstrap` is running came from a plain fork of its parent."""
    frame: FrameType | None = sys._getframe()
    # `_bootstrap` is called by `popen_fork.Popen._launch`, or else by `spawn._main`.
    while frame is not None and frame.f_code.co_name not in ("_launch", "_main"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").endswith(".popen_fork")


def parent_pipe_ends(popen: Any) -> list[int]:
    """Return the parent's ends of the pipes that tell a worker, by closing, that it is orphaned."""
    finalizer = getattr(popen, "finalizer", None)  # `Popen._launch` gives it the ends to close.
    if finalizer is None or not finalizer.still_active():
        return []
    return [fd for fd in finalizer._args if type(fd) is int and fd != popen.sentinel]


def before_temporary_folder(callback: Callable[[], None]) -> Callable[[], None]:
    """Call `callback()` before each `util.get_temp_dir()`. Return a function that stops this."""
    stock = {util: util.get_temp_dir for util in loaded_submodules("util")}

    def get_temp_dir(util: Any) -> Any:
        callback()
        return stock[util]()

    def undo() -> None:
        for util, function in stock.items():
            util.get_temp_dir = function

    for util in stock:
        util.get_temp_dir = functools.partial(get_temp_dir, util)
    return undo


def remove_own_files() -> None:
    """Remove the sockets and the temporary folder that multiprocessing has made in this process."""
    for util in loaded_submodules("util"):
        for finalizer in reversed(list(util._finalizer_registry.values())):
            if getattr(finalizer._callback, "__name__", "") in ("unlink", "_remove_temp_dir"):
                with contextlib.suppress(OSError):
                    finalizer()


def is_serving_clients() -> bool:
    """Whether this process serves a `Manager` and has clients: each has a thread of its own."""
    threads = sys.modules["threading"].enumerate()
    targets = (getattr(thread, "_target", None) for thread in threads)
    return any(getattr(target, "__name__", "") == "handle_request" for target in targets)


def has_stock_launcher(process: object) -> bool:
    """Whether a process's `_Popen` is multiprocessing's or ours, and not, say, loky's."""
    owner = next((cls for cls in type(process).__mro__ if "_Popen" in vars(cls)), object)
    return is_stock_or_ours(owner.__module__)


def stop_process(process: Any, grace: float) -> None:
    """Terminate a process, unless it ends within `grace` seconds."""
    popen = process._popen
    if popen is not None and popen.wait(grace) is None:
        popen.terminate()


def end_joined_process(frame: FrameType) -> None:
    """If `frame` is in `popen_spawn_win32.Popen.wait`, terminate the process that it waits for."""
    if str(frame.f_globals.get("__name__")).endswith(".popen_spawn_win32"):
        frame.f_locals["self"].terminate()


def is_fork_only(semlock: Any) -> bool:
    """Whether a native semaphore has dropped the name by which another process could open it."""
    return sys.platform != "win32" and semlock.name is None


def semaphores_lack_values() -> bool:
    """Whether `sem_getvalue` does not work, as on macOS."""
    flags = getattr(sys.modules.get("_multiprocessing"), "flags", {})
    return bool(flags.get("HAVE_BROKEN_SEM_GETVALUE"))


def rebuild_semaphore(cls: Any, handle: int, kind: int, maximum: int, name: str | None) -> object:
    """Open a `_multiprocessing.SemLock` that another process made."""
    return cls._rebuild(handle, kind, maximum, name)


def restart_queue(queue: Any) -> None:
    """Give a `Queue` or `SimpleQueue` the attributes that its `__setstate__` would make."""
    if hasattr(queue, "_reset"):
        queue._reset()
    else:
        queue._poll = queue._reader.poll


def connection_state(connection: Any, handle: object) -> list[tuple[str, Any]]:
    """Return a `Connection`'s attributes with another handle, less any pending Windows write."""
    state = {**vars(connection), "_handle": handle}
    return [(name, value) for name, value in state.items() if name != "_send_ov"]


def block_state(block: Any, descriptor: Any) -> list[tuple[str, Any]]:
    """Return a `SharedMemory`'s or `heap.Arena`'s attributes, each fd as `descriptor(fd)`."""
    state = dict(vars(block))
    for name in ("_fd", "fd"):
        if state.get(name, -1) >= 0:
            state[name] = descriptor(state[name])
    return list(state.items())


def disarm_finalizer(finalizer: Any) -> None:
    """Disable a worker's copy of a `Finalize`, whose key could match one of the worker's own."""
    finalizer._key = finalizer._weakref = finalizer._callback = None
    finalizer._args, finalizer._kwargs = (), {}


def heap_block_of(value: object) -> Any:
    """Return the heap block behind a `RawValue` or `RawArray`, or None for other ctypes values."""
    descriptor = layout.dict_descriptor(type(value))
    return None if descriptor is None else descriptor.__get__(value).get("_wrapper")


def allow_sending(value: Any) -> None:
    """Let a shared ctypes value go to a process that stock spawn starts."""
    package = package_of(value._wrapper)
    reduce_ctype = submodule(package, "sharedctypes").reduce_ctype
    submodule(package, "reduction").register(type(value), reduce_ctype)

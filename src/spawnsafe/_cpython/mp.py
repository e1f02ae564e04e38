"""The seams of `multiprocessing`, and of the `multiprocess` package, which has the same ones."""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._ownership import bundled_libraries, namespace_of
from . import layout

PACKAGES = ("multiprocessing", "multiprocess")
_MOST_PAUSES = 250
NO_PROCESS = "<no process>"  # The name for which we ask what spawn would prepare.
_STOCK_PREPARATION = ("log_", "authkey", "name", "sys_", "orig_dir", "dir", "start_", "init_main")


def part(package: str, name: str) -> Any:
    """Import one module of a package."""
    return importlib.import_module(f"{package}.{name}")


def loaded(name: str) -> list[Any]:
    """Return the module of this name from each package that has imported it."""
    found = (sys.modules.get(f"{package}.{name}") for package in PACKAGES)
    return [module for module in found if module is not None]


def package_of(obj: object) -> str:
    """Return the package from whose classes a process, queue or lock descends."""
    tops = (str(cls.__module__).partition(".")[0] for cls in reversed(type(obj).__mro__))
    return next(top for top in tops if top in PACKAGES)


@contextlib.contextmanager
def spawning(popen: object) -> Iterator[None]:
    """Let locks, queues and connections be pickled, and tell `popen` of their handles."""
    before = [(context, context.get_spawning_popen()) for context in loaded("context")]
    for context, _ in before:
        context.set_spawning_popen(popen)
    try:
        yield
    finally:
        for context, previous in before:
            context.set_spawning_popen(previous)


def mark_passed_handles() -> Callable[[], None]:
    """Return a function that forgets the descriptors which a start collects from now on."""
    passed = getattr(part(PACKAGES[0], "context").get_spawning_popen(), "_fds", [])
    return functools.partial(passed.__delitem__, slice(len(passed), None))


def abandon_start() -> None:
    """On Windows the process exists before it is pickled, and would print an EOFError. End it."""
    popen = part(PACKAGES[0], "context").get_spawning_popen()
    if hasattr(popen, "_handle"):
        popen.terminate()


def registered_reducers() -> dict[type, Callable[[Any], Any]]:
    """Return the reducers that were registered for sending between processes."""
    reducers = {}
    for reduction in reversed(loaded("reduction")):
        reducers.update(reduction.ForkingPickler._extra_reducers)
    return reducers


def name_for_caller(frame: FrameType, name: str) -> str:
    """Return the start method that a context should admit to the code running in `frame`.

    The standard library asks in two places. A lock that hears "fork" drops the name by which
    another process finds it. An executor that hears "fork" starts all its workers at the first
    `submit`, as we want, but refuses `max_tasks_per_child`.
    """
    module = frame.f_globals.get("__name__")
    if module in ("multiprocessing.synchronize", "multiprocess.synchronize"):
        return "spawn"
    if module == "concurrent.futures.process":
        return "fork" if frame.f_locals.get("max_tasks_per_child") is None else "spawn"
    return name


def call_of(process: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the target, arguments and keywords of a process that is being started."""
    state = vars(process)
    return state.get("_target"), state.get("_args", ()), state.get("_kwargs", {})


def set_call(process: Any, target: object, arguments: tuple[Any, ...]) -> None:
    """Replace the target and arguments of a process that has not run yet."""
    process._target, process._args = target, arguments


def is_daemon(process: Any) -> bool:
    """Whether a process is daemonic, or a subclass only hides that it was made so."""
    return bool(process._config.get("daemon"))


def hide_sentinel(process: Any) -> None:
    """Make a `Pool` take a process for one that has no sentinel to wait for."""
    process.__class__ = type(type(process).__name__, (type(process),), {"sentinel": property()})


def identity_of(process: Any) -> dict[str, Any]:
    """Return the attributes in which the processes of one pool differ."""
    return {"_name": process._name, "_identity": process._identity}


def number_of(process: Any) -> int:
    """Return a process's place among those that its parent has made."""
    return int(process._identity[-1])


def is_exiting() -> bool:
    """Whether multiprocessing has begun to clean up after this process."""
    return any(util.is_exiting() for util in loaded("util"))


def has_children() -> bool:
    """Whether a process started from this one may still be running."""
    return any(process._children for process in loaded("process"))


def after_fork_hooks() -> dict[int, list[tuple[str, Callable[[Any], object]]]]:
    """Map the id of each object given to `register_after_fork` to its package and function."""
    hooks: dict[int, list[tuple[str, Callable[[Any], object]]]] = {}
    for util in loaded("util"):
        for _, identity, function in list(util._afterfork_registry):
            hooks.setdefault(identity, []).append((util.__package__, function))
    return hooks


def add_after_fork_hook(obj: object, package: str, function: Callable[[Any], object]) -> None:
    """Call `function(obj)` when this worker starts, and in whatever it starts in turn."""
    part(package, "util").register_after_fork(obj, function)


def run_after_fork_hooks() -> None:
    """Call what was given to `register_after_fork`."""
    for util in loaded("util"):
        util._run_after_forkers()


def flush_streams() -> None:
    """Flush stdout and stderr, as multiprocessing does before it forks."""
    part(PACKAGES[0], "util")._flush_std_streams()


def unlink_locks_after_children(package: str) -> None:
    """At exit, keep the names of locks until the children, which may be starting, have ended."""
    util = part(package, "util")

    def postpone() -> None:
        for key, finalizer in list(util._finalizer_registry.items()):
            if getattr(finalizer._callback, "__qualname__", "") == "SemLock._cleanup":
                finalizer._weakref = None  # A daemon thread may be stopped halfway through it.
                if util._finalizer_registry.pop(key, None) is not None:
                    finalizer._key = (-1, key[1])
                    util._finalizer_registry[finalizer._key] = finalizer
        _await_calls_of(util.Finalize.__call__.__code__)

    callbacks = (finalizer._callback for finalizer in list(util._finalizer_registry.values()))
    if not any(getattr(callback, "__code__", None) is postpone.__code__ for callback in callbacks):
        util.Finalize(None, postpone, exitpriority=1)


def _await_calls_of(code: object) -> None:
    """Give other threads a moment to leave some code."""
    pause = _thread.allocate_lock()  # The program may have mocked time.sleep.
    pause.acquire()

    def is_inside(frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code is not code:
            frame = frame.f_back
        return frame is not None

    for _ in range(_MOST_PAUSES):
        others = (f for thread, f in sys._current_frames().items() if thread != _thread.get_ident())
        if not any(map(is_inside, others)):
            return
        pause.acquire(timeout=0.002)


def tracker_descriptors(package: str) -> dict[str, int]:
    """Return the resource trackers' descriptors by package, starting that of `package`."""
    if sys.platform == "win32":
        return {}
    part(package, "resource_tracker").ensure_running()
    trackers = {
        module.__package__: module._resource_tracker for module in loaded("resource_tracker")
    }
    return {name: tracker._fd for name, tracker in trackers.items() if tracker._fd is not None}


def adopt_tracker(package: str, descriptor: int) -> None:
    """Make this worker report to its parent's resource tracker."""
    tracker = part(package, "resource_tracker")._resource_tracker
    tracker._fd, tracker._pid = descriptor, None


def ensure_main_spec() -> None:
    """Spawn's preparation reads this global, which `%reset` and some debuggers remove."""
    namespace_of(sys.modules.get("__main__")).setdefault("__spec__", None)


def preparation(package: str) -> dict[str, Any]:
    """Return what stock spawn would prepare in a worker, less `__main__` and the start method.

    Tools such as coverage add entries of their own, which put them in the worker as they load.
    """
    spawn, default = part(package, "spawn"), part(package, "context")._default_context
    chosen = default._actual_context
    ensure_main_spec()
    try:
        data = spawn.get_preparation_data(NO_PROCESS)
    finally:
        default._actual_context = chosen  # Before 3.14, asking fixes the default start method.
    prepared = {"authkey": bytes(data["authkey"]), "orig_dir": data["orig_dir"]}
    added = [value for name, value in data.items() if not name.startswith(_STOCK_PREPARATION)]
    if added:
        prepared["added"] = bytes(part(package, "reduction").ForkingPickler.dumps(added))
    return prepared


def bootstrap(process: Any, parent_sentinel: int, before_run: Callable[[], None]) -> int:
    """Run a process in this worker and clean up after it as fork would; return the exit code."""
    import atexit

    def after_fork() -> None:
        del process._after_fork
        before_run()

    package = package_of(process)
    process._after_fork = after_fork
    atexit._clear()
    atexit.register(part(package, "util")._exit_function)
    code: int = process._bootstrap(parent_sentinel)
    # Newer versions run a forked child's own atexit hooks; older ones have cleaned up already.
    if not is_exiting():
        atexit._run_exitfuncs()
    return code


def worker_command(**handles: int) -> list[str]:
    """Return the command line of a new interpreter that runs `spawn_main`."""
    command: list[str] = part(PACKAGES[0], "spawn").get_command_line(**handles)
    if bundled_libraries():  # Our hook in the bundle sees this before the script begins.
        command[1] = "--spawnsafe-worker"
    return command


def interpreter_flags() -> list[str]:
    """Return the options that start another interpreter with this one's settings."""
    import subprocess

    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return flags


@contextlib.contextmanager
def importing_main() -> Iterator[None]:
    """Make an attempt to start a process raise, as it does while stock spawn imports `__main__`."""
    process = part(PACKAGES[0], "process").current_process()
    process._inheriting = True
    try:
        yield
    finally:
        del process._inheriting


def is_pool_supervisor(thread: object) -> bool:
    """Whether a thread is the one from which a `Pool` replaces its workers."""
    return getattr(getattr(thread, "_target", None), "__name__", "") == "_handle_workers"


def prepare(package: str, data: dict[str, Any]) -> None:
    """Apply what `preparation` returned."""
    for name in dict.fromkeys((PACKAGES[0], package)):
        part(name, "spawn").prepare(data)
    if "added" in data:
        part(package, "reduction").ForkingPickler.loads(data["added"])


def passes_a_handle(reducer: Callable[[Any], Any]) -> bool:
    """Whether a registered reducer duplicates a handle, or moves memory, when it is called."""
    module, name = str(reducer.__module__), getattr(reducer, "__name__", "")
    is_stock = module.partition(".")[0] in PACKAGES
    has_handle = is_stock and name.endswith(("connection", "socket", "arena", "ctype"))
    return has_handle or module.startswith("torch.multiprocessing")


def is_connection(cls: type) -> bool:
    """Whether a class's instances are ends of a `Pipe`."""
    return any(base.__name__ == "_ConnectionBase" for base in layout.class_field(cls, "__mro__"))

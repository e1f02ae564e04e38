"""Makes the changes that `install()` stands for, in `multiprocessing`, `os` and `subprocess`.

They are made in the parent and in every worker. Each goes through `monkeypatch.replace`, so that
`uninstall()` can undo it. The wrappers import the rest of spawnsafe when they are called, so a
program that starts no worker never loads it. A `package` is "multiprocessing" or "multiprocess".
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from .. import _state
from .._compat import imports, mp, requirements, wrappers
from .._compat.monkeypatch import on_undo, replace
from .._inspect.ownership import is_process_local, is_user_namespace, package_of
from .._launch import bootstrap
from .._messages import sending
from .._snapshot import worker_options

_ABSENT = object()
_putenv, _unsetenv = os.putenv, os.unsetenv  # The stock ones.


def patch_package(package: str, method: str | None) -> None:
    """Give each start method of an imported package the meaning that it has under spawnsafe."""
    from .._launch.context import StartMethodName, context_class, start

    def patch_on_import(module: str, patch: Callable[..., None], *args: object) -> None:
        imports.when_imported(f"{package}.{module}", functools.partial(patch, package, *args))

    requirements.check_python()
    context = mp.submodule(package, "context")
    default, concrete = context._default_context, context._concrete_contexts
    mechanism = method or bootstrap.default_method()
    stock_default = default._default_context
    prefers_real_fork = method is None and bootstrap.FORK_IS_SAFE
    if "fork" not in concrete:  # Windows.
        fork_context = context_class(package, mechanism, method)
        replace(concrete, "fork", fork_context())
        replace(context, "ForkContext", fork_context)
        replace(context, "ForkProcess", fork_context.Process)  # type: ignore[attr-defined]
        # Modules hold this method already bound, so its code is what must change.
        replace(type(default).get_all_start_methods, "__code__", _get_all_start_methods.__code__)
    elif method == "fork" or prefers_real_fork:
        patch_on_import("popen_fork", _patch_real_fork)
    else:  # The classes are changed, since libraries hold instances from before the install.
        launcher = functools.partial(start, mechanism, method)
        replace(context.ForkProcess, "_Popen", staticmethod(launcher))
        replace(context.ForkContext, "_name", StartMethodName("fork"))
    chosen = concrete["fork"]
    if prefers_real_fork and stock_default is not chosen:  # As from 3.14: choose at each start.
        chosen = context_class(package, mechanism, None)()
    _change_default(default, stock_default, chosen)
    if not bootstrap.FORK_IS_SAFE:
        _patch_get_context(context.BaseContext)
    patch_on_import("spawn", _patch_stock_spawn, method)
    patch_on_import("popen_spawn_posix", _patch_stock_launch)
    patch_on_import("queues", _patch_queues)
    _patch_process(mp.submodule(package, "process").BaseProcess)
    pickler, is_stdlib = context.reduction.ForkingPickler, package == "multiprocessing"
    replace(pickler, "dumps", sending.guarded_dumps(pickler, ours=is_stdlib))
    if is_stdlib:  # `multiprocess` pickles with dill, which sends code by value itself.
        replace(pickler, "reducer_override", _first_reducer_override)


def _patch_get_context(base: Any) -> None:
    """Give "fork" to a library that asks for "spawn" only because of the platform."""
    stock = base.get_context

    @functools.wraps(stock)
    def get_context(self: object, method: str | None = None) -> Any:
        if method == "spawn":
            from .stock_starts import is_platform_fallback

            method = "fork" if is_platform_fallback(sys._getframe(1)) else method
        return stock(self, method)

    replace(base, "get_context", get_context)


def _get_all_start_methods(self: object) -> list[str]:
    return ["fork", "spawn"]


def _change_default(default: Any, stock: object, chosen: object) -> None:
    replace(default, "_default_context", chosen)
    replace(type(default), "_actual_context", _ActualContext())
    # `_actual_context` is set by `set_start_method`, which we respect, but also by making a lock.
    if default._actual_context is stock and stock is not chosen and not _names_set_start_method():
        default._actual_context = chosen

    def release() -> None:
        if default._actual_context is chosen and chosen is not stock:
            default._actual_context = None

    on_undo(release)


class _ActualContext:
    """Replaces `DefaultContext._actual_context`, for a notebook kernel that was spawned.

    A spawned process starts its own children by spawn. That stays so until it replaces `__main__`
    by a module of cells, as marimo does, which no child could import.
    """

    def __get__(self, default: Any, _owner: object = None) -> object:
        if default is None:
            return self
        if sys.modules.get("__main__") is not sys.modules.get("__mp_main__"):
            _drop_inherited_method(default)
        return vars(default)["_actual_context"]

    def __set__(self, default: object, context: object) -> None:
        vars(default)["_actual_context"] = context


def drop_inherited_methods() -> None:
    """Make `install()` count in a process that was itself started by stock spawn or forkserver."""
    for context in mp.loaded_submodules("context"):
        _drop_inherited_method(context._default_context)


def _drop_inherited_method(default: Any) -> None:
    """Undo `BaseProcess._bootstrap`, which makes a process's own start method its default."""
    own_method = getattr(default.current_process(), "_start_method", None)
    actual = vars(default)["_actual_context"]
    is_inherited = own_method in bootstrap.METHODS and getattr(actual, "_name", None) == own_method
    if is_inherited and not _names_set_start_method():
        vars(default)["_actual_context"] = None


def _names_set_start_method() -> bool:
    from .._snapshot.program import Program

    return "set_start_method" in Program().named


def _first_reducer_override(pickler: Any, obj: object) -> object:
    """Load the message pickler, and put its `reducer_override` in place of this function."""
    from .._messages.message_pickler import reducer_override

    owner = next(cls for cls in type(pickler).__mro__ if "reducer_override" in vars(cls))
    if vars(owner)["reducer_override"] is _first_reducer_override:
        owner.reducer_override = reducer_override  # type: ignore[attr-defined]
    return reducer_override(pickler, obj)


def _patch_process(base: Any) -> None:
    """Send every `start` through `attach.launch`, and run every child inside its worker hooks."""
    stock_start, stock_bootstrap = base.start, base._bootstrap

    @functools.wraps(stock_start)
    def start(self: Any) -> None:
        imports.restore_own_modules()
        from .._supervision.attach import launch

        def guarded_popen(process: object) -> object:
            del vars(self)["_Popen"]  # This closure must not be pickled with the process.
            return launch(self._Popen, process)

        if "_Popen" in vars(self):  # Do not overwrite a launcher that is set on the instance.
            stock_start(self)
            return
        vars(self)["_Popen"] = guarded_popen
        try:
            stock_start(self)
        finally:
            vars(self).pop("_Popen", None)

    @functools.wraps(stock_bootstrap)
    def _bootstrap(self: object, parent_sentinel: int | None = None) -> Any:
        from .._supervision import attach

        attach.follow_parent(self, parent_sentinel)
        with contextlib.ExitStack() as stack:
            attach.enter_worker_hooks(self, stack)
            return stock_bootstrap(self, parent_sentinel)

    replace(base, "start", start)
    replace(base, "_bootstrap", _bootstrap)


def _patch_queues(package: str) -> None:
    """On macOS, give every `Queue` the size limit and the `qsize` that it has on Linux."""
    if mp.semaphores_lack_values():
        from .._compat import counted_queues

        queues = mp.submodule(package, "queues")
        for cls in (queues.Queue, queues.JoinableQueue):
            replace(cls, "__init__", counted_queues.wrap_init(cls.__init__))


def _patch_real_fork(package: str) -> None:
    """Prepare for each real fork, and make it safe while other threads are running."""
    popen = mp.submodule(package, "popen_fork").Popen
    stock = popen._launch

    @functools.wraps(stock)
    def launch(self: object, process: object) -> None:
        from .._compat import pools
        from .._supervision import parent_watch
        from . import stock_starts

        stock_starts.note_fork()
        if "ipykernel" in sys.modules:
            from .._notebook import output

            output.worker_output_pipes()
        with _state.forking:  # Otherwise another thread's child would inherit this child's pipe.
            mp.flush_streams()  # Otherwise the child would print the buffered text again.
            with _with_setups(process):
                stock(self, process)
            if pools.ends_with_parent(process):
                parent_watch.register_worker(self)

    replace(popen, "_launch", launch)


@contextlib.contextmanager
def _with_setups(process: Any) -> Iterator[None]:
    """Make a child that is forked in this block call the functions given to `register_setup`."""
    if not worker_options.setups:
        yield
        return
    from .._launch import worker

    instance_run, run = vars(process).get("run", _ABSENT), process.run

    def put_back() -> None:
        if instance_run is _ABSENT:
            del vars(process)["run"]
        else:
            process.run = instance_run

    def set_up_and_run() -> None:
        put_back()
        worker.reporting_errors(process, worker_options.run_setups)()
        run()

    process.run = set_up_and_run
    try:
        yield
    finally:
        put_back()


def _patch_stock_spawn(package: str, method: str | None) -> None:
    """Make a child of stock spawn install spawnsafe, as it unpickles its preparation data."""
    spawn = mp.submodule(package, "spawn")
    stock = spawn.get_preparation_data

    @functools.wraps(stock)
    def get_preparation_data(name: str) -> dict[str, Any]:
        from . import stock_starts

        mp.ensure_main_spec()
        data: dict[str, Any] = stock(name)
        if name == mp.NO_PROCESS:
            return data
        stock_starts.note_fresh_import(data)
        if "ipykernel" in sys.modules:
            from .._notebook import output

            data["spawnsafe relay"] = output.StockSpawnRedirection(
                package, output.worker_output_pipes()
            )
        return {"spawnsafe": bootstrap.Installation(method, has_children=True), **data}

    replace(spawn, "get_preparation_data", get_preparation_data)
    if package == "multiprocessing":
        reduction = mp.submodule(package, "reduction")
        replace(reduction, "dump", sending.guarded_dump(reduction.dump))


def _patch_stock_launch(package: str) -> None:
    """Keep `popen_spawn_posix.Popen._launch` from hanging if the child dies before it reads.

    That method writes to a pipe whose read end, `child_r`, it still holds, so the write never
    fails. The method closes `child_r` later, so we overwrite that descriptor instead of closing it.
    """
    popen, util = mp.submodule(package, "popen_spawn_posix").Popen, mp.submodule(package, "util")
    stock_launch, stock_spawn = popen._launch, util.spawnv_passfds

    @functools.wraps(stock_spawn)
    def spawnv_passfds(*args: Any) -> Any:
        pid, caller = stock_spawn(*args), sys._getframe(1)
        if caller.f_code is stock_launch.__code__:
            os.dup2(caller.f_locals["child_w"], caller.f_locals["child_r"], inheritable=False)
        return pid

    @functools.wraps(stock_launch)
    def launch(self: object, process: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # The child's exit code tells of its death.
            stock_launch(self, process)

    replace(util, "spawnv_passfds", spawnv_passfds)
    replace(popen, "_launch", launch)


def patch_data_loader() -> None:
    """Have each new DataLoader start its workers' interpreters, well before it is iterated."""
    cls = sys.modules["torch.utils.data.dataloader"].DataLoader
    stock = cls.__init__

    @wrappers.like(stock)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        if type(workers := vars(self).get("num_workers")) is int and workers > 0:
            imports.restore_own_modules()
            from .._compat import signals
            from .._launch.context import prestart_for

            with signals.deferred(), contextlib.suppress(Exception):  # The real start reports it.
                prestart_for(self)

    replace(cls, "__init__", __init__)


def patch_coverage() -> None:
    """Keep coverage from taking our files for the project's, where we are installed as a tool."""
    chooser = getattr(sys.modules["coverage.inorout"], "InOrOut", None)
    if (stock := getattr(chooser, "check_include_omit_etc", None)) is None:
        return
    ours = os.path.join(os.path.realpath(bootstrap.PACKAGE_ROOT), "spawnsafe", "")

    @functools.wraps(stock)
    def check_include_omit_etc(self: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        is_asked_for = getattr(self, "source_pkgs", None) or getattr(self, "include", None)
        if not is_asked_for and os.path.normcase(filename).startswith(os.path.normcase(ours)):
            return "is part of spawnsafe"
        return stock(self, filename, *args, **kwargs)

    replace(chooser, "check_include_omit_etc", check_include_omit_etc)


def _note_fork_hooks(hooks: dict[str, Any], caller: FrameType) -> None:
    module = str(caller.f_globals.get("__name__"))
    if is_user_namespace(caller.f_globals):
        worker_options.fork_hooks.append(hooks)
    elif package_of(module) and not is_process_local(module) and "after_in_child" in hooks:
        worker_options.library_fork_hooks.append((package_of(module), hooks))


def _register_at_fork(stock: Any, /, *args: Any, **hooks: Any) -> None:
    stock(*args, **hooks)
    _note_fork_hooks(hooks, sys._getframe(2))  # The `Wrapper` has a frame too.


def patch_os() -> None:
    """Record fork hooks and DLL folders, which the system has no way to list."""
    wrappers.wrap_globals([(os.name, "register_at_fork", _register_at_fork)])
    if sys.platform == "win32":
        add = os.add_dll_directory

        @functools.wraps(add)
        def add_dll_directory(path: Any) -> Any:
            added = add(path)
            if is_user_namespace(sys._getframe(1).f_globals):
                worker_options.dll_folders.append(os.fsdecode(path))
            return added

        replace(os, "add_dll_directory", add_dll_directory)


def pass_on_to_subprocesses(run_options: bootstrap.RunOptions) -> None:
    """Pass `spawnsafe run` on to the Python programs that this one starts.

    The variables go in the real environment, which children inherit, and not in `os.environ`, so
    the program sees what it would under `python`. They are also added to an explicit `env=`.
    """
    method, chose_seed = bootstrap.run_options.value = run_options
    _put_search_path(os.environ.get("PYTHONPATH"))
    _putenv(bootstrap.METHOD_VARIABLE, method or bootstrap.BEST)
    if chose_seed:
        _putenv(bootstrap.SEED_VARIABLE, bootstrap.hash_seed.value)
    on_undo(_restore_environment)
    starting = functools.partial(_start_with_env, 2)
    wrappers.wrap_globals(
        [(os.name, name, _change_variable) for name in ("putenv", "unsetenv")]
        + [(os.name, name, starting) for name in ("execve", "posix_spawn", "posix_spawnp")]
    )
    imports.when_imported("subprocess", _patch_subprocess)


def _restore_environment() -> None:
    bootstrap.run_options.value = None
    for name in ("PYTHONPATH", bootstrap.METHOD_VARIABLE, bootstrap.SEED_VARIABLE):
        if name in os.environ:
            _putenv(name, os.environ[name])
        else:
            _unsetenv(name)


def _put_search_path(given: str | None) -> None:
    _putenv("PYTHONPATH", bootstrap.search_path_with_startup(given))


def _change_variable(stock: Any, /, *args: Any) -> None:
    """Call `putenv` or `unsetenv`, so that the real PYTHONPATH keeps our `sitecustomize`."""
    stock(*args)
    if bootstrap.run_options.value is not None and os.fsdecode(args[0]) == "PYTHONPATH":
        _put_search_path(os.fsdecode(args[1]) if args[1:] else None)


def _patch_subprocess() -> None:
    popen = sys.modules["subprocess"].Popen
    stock = popen._execute_child

    @functools.wraps(stock)
    def _execute_child(*args: Any, **kwargs: Any) -> Any:
        return _start_with_env(7, stock, *args, **kwargs)

    replace(popen, "_execute_child", _execute_child)


def _start_with_env(position: int, stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose second argument is a command, and that has `env` at `position`."""
    if len(args) > position:
        args = (*args[:position], _child_env(args[1], args[position]), *args[position + 1 :])
    elif "env" in kwargs and len(args) > 1:
        kwargs["env"] = _child_env(args[1], kwargs["env"])
    return stock(*args, **kwargs)


def _child_env(command: Any, given: Any) -> Any:
    """Add our variables to `given` if the command is Python, or `given` copies `os.environ`.

    A copy has at least half of the entries. Any other environment is taken to be meant exactly.
    """
    if bootstrap.run_options.value is None or not isinstance(given, Mapping):
        return given
    try:
        environment = {os.fsdecode(k): os.fsdecode(v) for k, v in given.items()}
        first = command[0] if isinstance(command, (list, tuple)) else command
        is_python = os.path.basename(os.fsdecode(first)).lower().startswith("python")
    except (TypeError, IndexError):  # The stock function will say what is wrong.
        return given
    is_copy = 2 * len(environment.items() & os.environ.items()) >= len(os.environ)
    if bootstrap.METHOD_VARIABLE in environment or not (is_python or is_copy):
        return given
    return bootstrap.environment_under_run(environment, bootstrap.run_options.value[0])

"""What `install()` changes in multiprocessing, and the record by which that is undone."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import _state
from .._compat import imports, mp
from .._compat.monkeypatch import on_undo, replace
from .._inspect.ownership import is_process_local, is_user_namespace, package_of
from .._launch import bootstrap
from .._messages import sending
from .._snapshot import worker_options

_ABSENT = object()


def patch_package(package: str, method: str | None) -> None:
    """Give each start method of an imported package the meaning that it has under spawnsafe."""
    from .._launch.context import Name, context_class, start

    context = mp.submodule(package, "context")
    default, concrete = context._default_context, context._concrete_contexts
    mechanism = method or bootstrap.default_method()
    stock_default = default._default_context
    if "fork" not in concrete:
        made = context_class(package, mechanism, method, "fork")
        replace(concrete, "fork", made())
        replace(context, "ForkContext", made)
        replace(context, "ForkProcess", made.Process)  # type: ignore[attr-defined]
        # Modules hold this method already bound, so its code is what must change.
        listing = type(default).get_all_start_methods
        replace(listing, "__code__", _get_all_start_methods.__code__)
        chosen = concrete["fork"]
    elif method is not None or not bootstrap.FORK_IS_SAFE:
        # The classes are changed, since libraries hold instances from before the install.
        launcher = functools.partial(start, mechanism, method)
        replace(context.ForkProcess, "_Popen", staticmethod(launcher))
        replace(context.ForkContext, "_name", Name("fork"))
        chosen = concrete["fork"]
    else:
        imports.when_imported(f"{package}.popen_fork", functools.partial(_patch_real_fork, package))
        forks = stock_default is concrete["fork"]
        chosen = stock_default if forks else context_class(package, mechanism, None, "fork")()
    _change_default(default, stock_default, chosen)
    if not bootstrap.FORK_IS_SAFE:
        _patch_choice(context.BaseContext)
    imports.when_imported(
        f"{package}.spawn", functools.partial(_patch_stock_spawn, package, method)
    )
    imports.when_imported(
        f"{package}.popen_spawn_posix", functools.partial(_patch_stock_launch, package)
    )
    _patch_process(mp.submodule(package, "process").BaseProcess)
    pickler, ours = context.reduction.ForkingPickler, package == "multiprocessing"
    replace(pickler, "dumps", sending.guarded_dumps(pickler, ours=ours))
    if ours:  # The other one pickles with dill, which sends code itself.
        replace(pickler, "reducer_override", _first_message)


def _patch_choice(base: Any) -> None:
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
    # Making a lock fixes the default too, and that is no request for it by name.
    if default._actual_context is stock and stock is not chosen and not _asks_by_name():
        default._actual_context = chosen

    def release() -> None:
        if default._actual_context is chosen and chosen is not stock:
            default._actual_context = None

    on_undo(release)


def _asks_by_name() -> bool:
    from .._snapshot.program import Program

    return "set_start_method" in Program().named


def _first_message(pickler: Any, obj: object) -> object:
    """Load the message pickler on first use: a program with no workers never needs it."""
    from .._messages.message_pickler import reducer_override

    owner = next(cls for cls in type(pickler).__mro__ if "reducer_override" in vars(cls))
    if vars(owner)["reducer_override"] is _first_message:
        owner.reducer_override = reducer_override  # type: ignore[attr-defined]
    return reducer_override(pickler, obj)


def _patch_process(base: Any) -> None:
    stock_start, stock_bootstrap = base.start, base._bootstrap

    @functools.wraps(stock_start)
    def start(self: Any) -> None:
        from .._supervision.attach import launch

        def guarded_popen(process: object) -> object:
            del vars(self)["_Popen"]  # It must not travel with the process.
            return launch(self._Popen, process)

        if "_Popen" in vars(self):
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


def _patch_real_fork(package: str) -> None:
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
        if len(sys._current_frames()) > 1:  # A child would wait for ever for a half-done import.
            import pickletools  # noqa: F401

            from .._messages import send_errors  # noqa: F401
        with _state.forking:  # Another thread's child would inherit this one's pipe.
            mp.flush_streams()  # Or what another thread has printed meanwhile would come twice.
            with _with_setups(process):
                stock(self, process)
            if pools.ends_with_parent(process):
                parent_watch.hold(self)

    replace(popen, "_launch", launch)


@contextlib.contextmanager
def _with_setups(process: Any) -> Iterator[None]:
    """Make a child that is forked in this block call the functions given to `register_setup`."""
    if not worker_options.setups:
        yield
        return
    from .._launch import worker

    own, run = vars(process).get("run", _ABSENT), process.run

    def put_back() -> None:
        vars(process).pop("run") if own is _ABSENT else setattr(process, "run", own)

    def set_up_and_run() -> None:
        put_back()
        worker.guard_set_up(process, worker_options.run_setups)()
        run()

    process.run = set_up_and_run
    try:
        yield
    finally:
        put_back()


def _patch_stock_spawn(package: str, method: str | None) -> None:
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

            data["spawnsafe relay"] = output.ForStockSpawn(package, output.worker_output_pipes())
        return {"spawnsafe": bootstrap.Installation(method, has_children=True), **data}

    replace(spawn, "get_preparation_data", get_preparation_data)
    if package == "multiprocessing":
        reduction = mp.submodule(package, "reduction")
        replace(reduction, "dump", sending.guarded_dump(reduction.dump))


def _patch_stock_launch(package: str) -> None:
    """The parent reads the pipe too, so writing would never end if the worker died first."""
    popen, util = mp.submodule(package, "popen_spawn_posix").Popen, mp.submodule(package, "util")
    stock_launch, stock_spawn = popen._launch, util.spawnv_passfds

    @functools.wraps(stock_spawn)
    def spawnv_passfds(*args: Any) -> Any:
        pid, caller = stock_spawn(*args), sys._getframe(1)
        if caller.f_code is stock_launch.__code__:  # It closes the number later, so that must stay.
            os.dup2(caller.f_locals["child_w"], caller.f_locals["child_r"], inheritable=False)
        return pid

    @functools.wraps(stock_launch)
    def launch(self: object, process: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # Its exit code will say so.
            stock_launch(self, process)

    replace(util, "spawnv_passfds", spawnv_passfds)
    replace(popen, "_launch", launch)


def _note_fork_hooks(hooks: dict[str, Any], caller: FrameType) -> None:
    module = str(caller.f_globals.get("__name__"))
    if is_user_namespace(caller.f_globals):
        worker_options.fork_hooks.append(hooks)
    elif package_of(module) and not is_process_local(module) and "after_in_child" in hooks:
        worker_options.library_fork_hooks.append((package_of(module), hooks["after_in_child"]))


def patch_os() -> None:
    """Record fork hooks and DLL folders, which the system has no way to list."""
    if hasattr(os, "register_at_fork"):
        register = os.register_at_fork

        @functools.wraps(register)
        def register_at_fork(**hooks: Any) -> None:
            register(**hooks)
            _note_fork_hooks(hooks, sys._getframe(1))

        replace(os, "register_at_fork", register_at_fork)
    if sys.platform == "win32":
        add = os.add_dll_directory

        @functools.wraps(add)
        def add_dll_directory(path: Any) -> Any:
            added = add(path)
            if is_user_namespace(sys._getframe(1).f_globals):
                worker_options.dll_folders.append(os.fsdecode(path))
            return added

        replace(os, "add_dll_directory", add_dll_directory)

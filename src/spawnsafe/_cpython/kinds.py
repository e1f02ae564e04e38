"""Tells the workers of pools, executors and DataLoaders by their targets."""

from __future__ import annotations

from typing import Any

from . import mp

POOL, EXECUTOR, LOADER = "pool", "executor", "loader"
_TARGETS = {
    ("multiprocessing.pool", "worker"): POOL,
    ("multiprocess.pool", "worker"): POOL,
    ("torch.multiprocessing.pool", "clean_worker"): POOL,
    ("concurrent.futures.process", "_process_worker"): EXECUTOR,
    ("spawnsafe._guards.desk", "serve"): POOL,
    ("spawnsafe._guards.calls", "serve"): EXECUTOR,
    ("torch.utils.data._utils.worker", "_worker_loop"): LOADER,
    ("torchdata.stateful_dataloader.worker", "_worker_loop"): LOADER,
}
_TIED = "_spawnsafe_tied"
INITIALIZER = 2  # Its place among the arguments of a pool's or executor's worker.
GUARDED_LOOP = 4  # For one that is guarded, the place of the standard loop.
_LOADER_LABELS = {1: "dataset", 6: "collate_fn", 9: "worker_init_fn"}
# Places among the arguments of a loader's worker: its own queue, and two things that all share.
LOADER_INDEXES, LOADER_RESULTS, LOADER_DONE = 2, 3, 4


def kind_of(process: object) -> str | None:
    """Return whose worker a process is, or None for a bare one."""
    target = mp.call_of(process)[0]
    return _TARGETS.get((getattr(target, "__module__", ""), getattr(target, "__name__", "")))


def shared_queue(process: object) -> Any:
    """Return an argument that all the workers of one pool, executor or loader have in common."""
    return mp.call_of(process)[1][LOADER_RESULTS if kind_of(process) == LOADER else 0]


def is_guarded(process: object) -> bool:
    """Whether a pool's or executor's worker has our target, whose first argument is its desk."""
    return getattr(mp.call_of(process)[0], "__module__", "").startswith("spawnsafe.")


def ends_with_parent(process: Any) -> bool:
    """Whether a process is of no use once its parent has gone."""
    return kind_of(process) is not None or mp.is_daemon(process) or _TIED in vars(process)


def tie_to_parent(process: object) -> None:
    """Make that so for any process, before it starts."""
    vars(process)[_TIED] = True


def is_manager(process: object) -> bool:
    """Whether a process serves a `Manager` whose address only the program can know."""
    target, arguments, _ = mp.call_of(process)
    return getattr(target, "__name__", "") == "_run_server" and arguments[1:2] == (None,)


def direct_parts(process: object) -> list[tuple[str, object]]:
    """Return a process's target and arguments, under the names by which the user knows them."""
    target, arguments, keywords = mp.call_of(process)
    kind = kind_of(process)
    if kind == LOADER:
        return [(label, arguments[place]) for place, label in _LOADER_LABELS.items()]
    if kind is not None:
        initializer, given = arguments[INITIALIZER : INITIALIZER + 2]
        listed = given if isinstance(given, (tuple, list)) else ()
        return [
            ("initializer", initializer),
            *((f"initargs[{n}]", a) for n, a in enumerate(listed)),
        ]
    parts = [("target", target), *((f"args[{n}]", value) for n, value in enumerate(arguments))]
    return [*parts, *((f"kwargs[{name!r}]", value) for name, value in keywords.items())]

"""Handles a message that cannot be pickled: retries a deep one, and otherwise explains the error.

This runs in the sender. `sending` imports it at the first failure, so most programs never load it.
"""

from __future__ import annotations

import functools
import io
import sys
from types import SimpleNamespace
from typing import Any, NoReturn

from .._compat import layout, memory_usage, mp, pools
from .._compat.interpreter import no_warnings
from .._diagnose.dry_runs import DryRun, StockDryRun
from .._errors import NotCarriedError
from .._inspect import graph, sites
from .._pickling import deep, placeholder
from .._pickling.placeholder import error_summary
from .._pickling.recipes import Attachments, Call
from . import compiled_owners, message_pickler

LabelledValues = list[tuple[str, object]]  # Such as `[("func", f), ("args[0]", 1)]`.

_OUTCOME = "cannot be sent to another process"


def recover(pickler: Any, obj: object, error: BaseException, role: str | None, ours: bool) -> Any:
    """Return the bytes to send for a message whose pickling has raised `error`, or raise.

    `sending` defines the roles. `ours` is false for the `multiprocess` package's dill pickler.
    """
    if isinstance(error, RecursionError) and ours:
        try:
            return _dump_deep(pickler, obj)
        except Exception as second:
            error = second.with_traceback(None)
    if role == "task" and ours and (task := compiled_owners.dump_task(pickler, obj)) is not None:
        return task
    has_culprit = ours and not isinstance(error, (NotCarriedError, RecursionError, MemoryError))
    diagnosis = _diagnose(labelled_parts(obj, role)) if has_culprit else ""
    if role == "queue" and not _is_log_record(obj):
        return _dump_failure_for_queue(pickler, error, diagnosis)
    if isinstance(error, SystemExit) and role in ("task", "queue"):
        error = _exit_as_error(error)
    placeholder.add_note(error, diagnosis)
    raise error


def recover_start(process: Any, error: Exception) -> Any:
    """Do what `recover` does, for a `Process` that stock spawn is pickling in order to start it."""
    try:
        if isinstance(error, RecursionError):
            return _dump_deep(mp.submodule(mp.PACKAGES[0], "reduction").ForkingPickler, process)
        with mp.spawning(Attachments(concurrent=False)):
            parts = pools.target_and_arguments(process) if hasattr(process, "_target") else []
            placeholder.add_note(error, _diagnose([*parts, ("process", process)]))
        raise error
    except BaseException:
        mp.abandon_start()
        raise


def _dump_deep(pickler: Any, obj: object) -> memoryview:
    file = io.BytesIO()
    writer = deep.DeepPickler(file, 4)
    writer.dispatch_table = pickler(io.BytesIO()).dispatch_table
    state = SimpleNamespace(dispatch_table=writer.dispatch_table)
    writer.reducer_override = functools.partial(message_pickler.reducer_override, state)
    writer.dump(obj)
    return file.getbuffer()


def _exit_as_error(error: SystemExit) -> Exception:
    """Return the error to raise instead of one that would silently end the sending thread."""
    replacement = NotCarriedError(
        f"A message {_OUTCOME}.\n"
        f"  Pickling it raised {error_summary(error)}\n"
        "  Mend the __reduce__ or __getstate__ that exits."
    )
    replacement.__cause__ = error
    return replacement


def _diagnose(roots: LabelledValues) -> str:
    dry_run = StockDryRun(functools.partial(message_pickler.reducer_override, SimpleNamespace()))
    return describe_refusals(dry_run, roots, _OUTCOME, "cannot be sent either", 3, cites_code=True)


def describe_refusals(
    dry_run: DryRun,
    roots: LabelledValues,
    outcome: str,
    outcome_of_rest: str,
    most_named: int,
    *,
    cites_code: bool = False,
) -> str:
    """Return the path, cause and remedy of each object under `roots` that `dry_run` refuses.

    The first `most_named` read "<path> <outcome>.", and the others "<count> more
    <outcome_of_rest>." `cites_code` says that the dry run's causes already tell where a function,
    class or generator was defined. The result is "" if nothing is refused, or the dry run fails.
    """
    walk, texts = graph.GraphWalk(dry_run.visitor_for), []
    try:
        with no_warnings():
            walk.visit(value for _, value in roots)
        named = dry_run.refused[:most_named]
        places = walk.routes_to(roots, [obj for obj, _ in named])
        for (obj, obstacle), (route, holders) in zip(named, places, strict=True):
            is_cited = cites_code and sites.of_definition(obj)
            origin = None if is_cited else sites.of_object(route, holders, obj)
            texts.append(obstacle.message(graph.format_route(route), outcome, origin and origin[0]))
    except Exception:  # The error that is being explained must not be lost to a second one.
        return ""
    if len(dry_run.refused) > len(named):
        texts.append(f"{len(dry_run.refused) - len(named):,} more {outcome_of_rest}.")
    return "\n".join(texts)


def labelled_parts(obj: Any, role: str | None) -> LabelledValues:
    """Label a message's contents as the user knows them."""
    if role == "task":
        function, args, kwargs, chunk = pools.call_in_task(obj)
        parts: LabelledValues = [("func", function)]
        parts += ((f"args[{index}]", value) for index, value in enumerate(args))
        parts += ((f"kwargs[{name!r}]", value) for name, value in kwargs.items())
        return parts + [("item", item) for item in chunk]
    if role == "result":
        return [("result", pools.value_in_result(obj))]
    loader = sys.modules.get("torch.utils.data._utils.worker")
    if loader and loader.get_worker_info() and type(obj) is tuple and len(obj) == 2:
        return [("batch", obj[1]), ("item", obj)]  # A DataLoader worker sends (index, batch).
    return [("item", obj)]


def _is_log_record(obj: object) -> bool:
    """Whether `obj` is like a `LogRecord`. A `failing_message` would stop its `QueueListener`."""
    return layout.defining_class(type(obj), "getMessage") is not None


def _dump_failure_for_queue(pickler: Any, error: BaseException, diagnosis: str) -> Any:
    """Return a message that makes `get()` raise. Stock `Queue` drops the item, so `get()` hangs."""
    # At exit, pickling a tensor may fail only because what shares its memory has shut down.
    if diagnosis or not mp.is_exiting():
        placeholder.print_notice(
            f"get() will raise in place of an item put on a queue: {error_summary(error)}"
        )
    advice = memory_usage.page_file_advice(error)
    if "No space left" in error_summary(error):
        advice = "Tensors travel through /dev/shm, which is full. In Docker, raise --shm-size."
    if advice or not diagnosis:
        remedy = advice or "Put plain values on the queue, or mend that."
        diagnosis = f"  Pickling it raised {error_summary(error)}\n  {remedy}"
    text = f"An item that was put on this queue could not be sent.\n{diagnosis}"
    return pickler.dumps(failing_message(text))


def failing_message(text: str) -> Call:
    """Return a message that raises in the process that loads it."""
    return Call(_raise, text)


def _raise(text: str) -> NoReturn:
    raise NotCarriedError(text)

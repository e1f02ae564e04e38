"""What happens when a message cannot be pickled: a second try if it is deep, or a better error."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
from types import SimpleNamespace
from typing import Any, NoReturn

from .._compat import layout, memory_usage, mp, pools
from .._compat.interpreter import no_warnings
from .._diagnose.dry_runs import StockDryRun
from .._errors import NotCarriedError
from .._inspect import graph, sites
from .._inspect.graph import GraphWalk
from .._pickling import deep, placeholder
from .._pickling.placeholder import error_summary
from .._pickling.recipes import Attachments, Call
from . import message_pickler

_MOST_NAMED = 3
_OUTCOME = "cannot be sent to another process"


def recover(pickler: Any, obj: object, error: BaseException, role: str | None, ours: bool) -> Any:
    """Return the bytes to send after all, or raise. `ours` says that the pickler is not dill's."""
    if not isinstance(error, (Exception, SystemExit)):
        raise error
    if isinstance(error, RecursionError) and ours:
        try:
            return _dump_deep(pickler, obj)
        except Exception as second:
            error = second.with_traceback(None)
    has_culprit = ours and not isinstance(error, (NotCarriedError, RecursionError, MemoryError))
    found = _diagnose(labelled_parts(obj, role)) if has_culprit else ""
    if role == "queue" and not _is_log_record(obj):
        return _in_place_of_item(pickler, error, found)
    if isinstance(error, SystemExit) and role in ("task", "queue"):  # A thread would silently end.
        error = _exit_as_error(error)
    _annotate(error, found)
    raise error


def recover_start(process: Any, error: Exception) -> Any:
    """The same, for a process that stock spawn is starting."""
    try:
        if isinstance(error, RecursionError):
            return _dump_deep(mp.submodule(mp.PACKAGES[0], "reduction").ForkingPickler, process)
        with mp.spawning(Attachments(concurrent=False)):
            parts = pools.target_and_arguments(process) if hasattr(process, "_target") else []
            _annotate(error, _diagnose([*parts, ("process", process)]))
        raise error
    except BaseException:
        mp.abandon_start()
        raise


def _dump_deep(pickler: Any, obj: object) -> memoryview:
    """Pickle a message to any depth."""
    file = io.BytesIO()
    writer = deep.DeepPickler(file, 4)
    writer.dispatch_table = pickler(io.BytesIO()).dispatch_table
    state = SimpleNamespace(dispatch_table=writer.dispatch_table)
    writer.reducer_override = functools.partial(message_pickler.reducer_override, state)
    writer.dump(obj)
    return file.getbuffer()


def _exit_as_error(error: SystemExit) -> Exception:
    """Return what to raise for an exit in a thread that must go on."""
    made = NotCarriedError(
        f"A message {_OUTCOME}.\n"
        f"  Pickling it raised {error_summary(error)}\n"
        "  Mend the __reduce__ or __getstate__ that exits."
    )
    made.__cause__ = error
    return made


def _annotate(error: BaseException, text: str) -> None:
    """Add to an error's traceback. Its type and text stay those that the program may expect."""
    if not text:
        return
    with contextlib.suppress(Exception):  # Its class may refuse attributes.
        if text not in getattr(error, "__notes__", ()):
            vars(error).setdefault("__notes__", []).append(text)
        if sys.version_info < (3, 11) and error.__cause__ is None:  # Notes are not shown yet.
            error.__cause__ = NotCarriedError(text)


def _diagnose(roots: list[tuple[str, object]]) -> str:
    """Return the path, cause and remedy of what stops some labelled values from being sent."""
    dry_run = StockDryRun(functools.partial(message_pickler.reducer_override, SimpleNamespace()))
    walk = GraphWalk(dry_run.visitor_for)
    try:
        with no_warnings():
            walk.take(value for _, value in roots)
        named = dry_run.refused[:_MOST_NAMED]
        places = walk.places(roots, [obj for obj, _ in named])
    except Exception:  # The first error must not be lost to a second.
        return ""
    texts = []
    for (obj, obstacle), (route, holders) in zip(named, places, strict=True):
        origin = None if sites.of_definition(obj) else sites.of_object(route, holders, obj)
        texts.append(obstacle.message(graph.format_route(route), _OUTCOME, origin and origin[0]))
    if len(dry_run.refused) > len(named):
        texts.append(f"{len(dry_run.refused) - len(named):,} more cannot be sent either.")
    return "\n".join(texts)


def labelled_parts(obj: Any, role: str | None) -> list[tuple[str, object]]:
    """Label a message's contents as the user knows them."""
    if role == "task":
        return _call_parts(*pools.call_in_task(obj))
    if role == "result":
        return [("result", pools.value_in_result(obj))]
    loader = sys.modules.get("torch.utils.data._utils.worker")
    if loader and loader.get_worker_info() and type(obj) is tuple and len(obj) == 2:
        return [("batch", obj[1]), ("item", obj)]
    return [("item", obj)]


def _call_parts(function: Any, args: Any, kwargs: Any, chunk: Any) -> list[tuple[str, object]]:
    parts = [("func", function), *((f"args[{at}]", value) for at, value in enumerate(args))]
    parts += ((f"kwargs[{name!r}]", value) for name, value in kwargs.items())
    return parts + [("item", item) for item in chunk]


def _is_log_record(obj: object) -> bool:
    """An error at the other end would stop a `QueueListener`, and so lose all later records."""
    return layout.defining_class(type(obj), "getMessage") is not None


def _in_place_of_item(pickler: Any, error: BaseException, found: str) -> Any:
    if found or not mp.is_exiting():  # At exit, what shares a tensor may simply have gone.
        placeholder.print_notice(
            f"get() will raise in place of an item put on a queue: {error_summary(error)}"
        )
    advice = memory_usage.page_file_advice(error)
    if "No space left" in error_summary(error):
        advice = "Tensors travel through /dev/shm, which is full. In Docker, raise --shm-size."
    if advice or not found:
        remedy = advice or "Put plain values on the queue, or mend that."
        found = f"  Pickling it raised {error_summary(error)}\n  {remedy}"
    return pickler.dumps(failure(f"An item that was put on this queue could not be sent.\n{found}"))


def failure(text: str) -> Call:
    """Return a message that raises in the process that loads it."""
    return Call(_raise, text)


def _raise(text: str) -> NoReturn:
    raise NotCarriedError(text)

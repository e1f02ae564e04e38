"""Says, after the traceback of a failed `torch.save` or `pickle.dump`, how to save after all."""

from __future__ import annotations

import copyreg
import functools
import pickle
import re
import traceback
from typing import Any

from .. import _adapters
from .._compat.interpreter import no_warnings
from .._diagnose.dry_runs import StockDryRun
from .._inspect import graph, names, sites
from .._inspect.graph import GraphWalk
from .._pickling import placeholder
from .._pickling.placeholder import Obstacle, error_summary
from .._pickling.recipes import SizeEstimate
from .reducers import Reducer

# SECTION: Finds, after a failure, the paths of what cannot be saved.


_MOST_NAMED = 5
_REMEDY = "Remove it before saving, or drop it in the __getstate__ of the class that holds it."


class _Trial(StockDryRun):
    """A file gets nothing from the reducers that are for other processes."""

    def __init__(self) -> None:
        super().__init__(Reducer())
        self._registered = {id(cls): reduce for cls, reduce in copyreg.dispatch_table.items()}

    def _is_plain(self, cls: type) -> bool:
        return cls is not functools.cached_property and super()._is_plain(cls)

    def _judge(self, group: list[Any], estimate: SizeEstimate) -> None:
        pass

    def _refuse(self, obj: object, error: BaseException) -> None:
        cause = f"It is {names.describe(type(obj))}, and pickling it raises {error_summary(error)}"
        self.refused.append((obj, Obstacle(cause, _REMEDY)))


def describe(obj: object) -> str:
    """Return the message, or nothing if the failure was not the object's."""
    roots, texts = [("obj", obj)], []
    try:
        _adapters.load()
        dry_run = _Trial()
        walk = GraphWalk(dry_run.visitor_for)
        with no_warnings():
            walk.take([obj])
        named = dry_run.refused[:_MOST_NAMED]
        places = walk.places(roots, [part for part, _ in named])
        for (part, obstacle), (route, holders) in zip(named, places, strict=True):
            origin = sites.of_object(route, holders, part)
            texts.append(
                obstacle.message(graph.format_route(route), "cannot be saved", origin and origin[0])
            )
    except Exception:  # The first error must not be lost to a second.
        return ""
    if len(dry_run.refused) > len(named):
        texts.append(f"{len(dry_run.refused) - len(named):,} more cannot be saved either.")
    return "\n".join(texts)


_OF_NAMES = re.compile(r"local object|lambda|attribute lookup|not found as|not the same object")
_OURS = ("spawnsafe.", "multiprocessing.", "multiprocess.", "concurrent.", "dill", "cloudpickle")


def tell(error: BaseException) -> None:
    """Do so if that is the error that has ended the program."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    homes = [str(frame.f_globals.get("__name__")) for frame in frames]
    text = (
        str(error) if isinstance(error, pickle.PicklingError | AttributeError | TypeError) else ""
    )
    is_refusal = isinstance(error, pickle.PicklingError) or re.search("pickl|local object", text)
    if not is_refusal or not frames or any(home.startswith(_OURS) for home in homes):
        return
    if "torch.serialization" in homes:
        way = "spawnsafe.save(obj, path), or torch.save(obj, path, pickle_module=spawnsafe.pickle),"
    elif not {"dump", "dumps"}.isdisjoint(frames[-1].f_code.co_names) or homes[-1] == "pickle":
        way = "spawnsafe.save(obj, path), or spawnsafe.pickle.dump(obj, file),"
    else:
        return
    does = "saves lambdas, closures and local classes"
    does = does if _OF_NAMES.search(text) else "names the path of each part that cannot be saved"
    placeholder.print_notice(
        f"{way} {does}. If spawnsafe.save fails, an earlier file at that path stays whole."
    )

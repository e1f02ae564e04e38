"""Explains a failed save, for `spawnsafe.pickle`, or at exit if a stock save ended the program."""

from __future__ import annotations

import copyreg
import functools
import re
import traceback
from pickle import PicklingError
from typing import Any

from .. import _adapters
from .._diagnose.dry_runs import StockDryRun
from .._inspect import names
from .._messages.send_errors import describe_refusals
from .._pickling import placeholder
from .._pickling.placeholder import Obstacle, error_summary
from .._pickling.recipes import SizeEstimate
from .reducers import Reducer

_REMEDY = "Remove it before saving, or drop it in the __getstate__ of the class that holds it."
# Phrases of pickle's errors for a function or class that cannot be found by its name.
_NAME_ERRORS = "local object|lambda|attribute lookup|not found as|not the same object"
# An error that passes through these modules is not from a plain `torch.save` or `pickle.dump`.
_IGNORED = ("spawnsafe.", "multiprocessing.", "multiprocess.", "concurrent.", "dill", "cloudpickle")


class _SaveDryRun(StockDryRun):
    """Tries objects as `spawnsafe.pickle` would, without multiprocessing's reducers for handles."""

    def __init__(self) -> None:
        super().__init__(Reducer())
        self._registered = {id(cls): reduce for cls, reduce in copyreg.dispatch_table.items()}

    def _is_plain(self, cls: type) -> bool:
        # Before 3.12 a `cached_property` holds a lock, which `Reducer` leaves out.
        return cls is not functools.cached_property and super()._is_plain(cls)

    def _note_refused_arrays(self, group: list[Any], estimate: SizeEstimate) -> None:
        """Refuse no array or tensor: what cannot go to another process may still be saved."""

    def _refuse(self, obj: object, error: BaseException) -> None:
        cause = f"It is {names.describe(type(obj))}, and pickling it raises {error_summary(error)}"
        self.refused.append((obj, Obstacle(cause, _REMEDY)))


def describe_unsavable(obj: object) -> str:
    """Return the path and cause of each part of `obj` that cannot be saved, or "" for none."""
    try:
        _adapters.load()
        dry_run = _SaveDryRun()
    except Exception:  # The error that is being explained must not be lost to a second one.
        return ""
    outcome = "cannot be saved"
    return describe_refusals(dry_run, [("obj", obj)], outcome, f"{outcome} either", most_named=5)


def suggest_save(error: BaseException) -> None:
    """Suggest `spawnsafe.save` if `error`, which ended the program, is from a stock save."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    text = str(error) if isinstance(error, (PicklingError, AttributeError, TypeError)) else ""
    is_from_pickle = isinstance(error, PicklingError) or re.search("pickl|local object", text)
    if not is_from_pickle or not frames or any(name.startswith(_IGNORED) for name in modules):
        return
    # The C pickler has no frame, so its sign is a last frame whose code names `dump` or `dumps`.
    if "torch.serialization" in modules:
        other_way = "torch.save(obj, path, pickle_module=spawnsafe.pickle)"
    elif not {"dump", "dumps"}.isdisjoint(frames[-1].f_code.co_names) or modules[-1] == "pickle":
        other_way = "spawnsafe.pickle.dump(obj, file)"
    else:
        return
    if re.search(_NAME_ERRORS, text):
        benefit = "saves lambdas, closures and local classes"
    else:
        benefit = "names the path of each part that cannot be saved"
    placeholder.print_notice(
        f"spawnsafe.save(obj, path), or {other_way}, {benefit}. If spawnsafe.save fails, an earlier"
        " file at that path stays whole."
    )

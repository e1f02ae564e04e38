"""Tells the user about a start: warnings of state that is not carried, and `--verbose` lines.

`capture` warns in the parent, and `restore` in a worker. A *path* here is text like `lib.options`.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from time import perf_counter
from types import FrameType
from typing import Any

from .. import _state
from .._compat.records import NamedTuple
from .._errors import NotCarriedWarning
from .._inspect.ownership import is_user_namespace
from .._pickling import placeholder

is_verbose = _state.Value(False)
stages: dict[str, float] = _state.container({})  # Seconds, for each stage of this worker's start.
_warned_paths: set[str] = _state.container(set())


class Loss(NamedTuple):
    """Something in which a worker may differ from its parent, as the parts of a warning."""

    path: str
    outcome: str  # Completes a sentence that begins with the path.
    cause: str
    remedy: str

    @classmethod
    def of_library(cls, path: str, cause: str) -> Loss:
        """Describe a library's global that stays as a fresh import leaves it."""
        return cls(
            path,
            "has changed since its import, and workers do not get that change.",
            cause,
            "If they need it, repeat the change in a function given to spawnsafe.register_setup."
            f" If they do not, call spawnsafe.exclude({path!r}).",
        )

    @classmethod
    def of_import(cls, module: str, error: BaseException) -> Loss:
        return cls(
            module,
            "cannot be imported in a new process, so a worker may lack it, or changes to it.",
            f"Importing it raised {placeholder.error_summary(error)}",
            "Mend that, or import it only after the workers have started.",
        )

    @classmethod
    def of_fault(cls, module: str, error: str) -> Loss:
        """Describe a library whose import spawnsafe has failed to follow."""
        return cls(
            module,
            "may have changed since its import in ways that workers do not get.",
            f"Following that import raised {error} in spawnsafe.",
            "Repeat such changes in a function given to spawnsafe.register_setup.",
        )

    @classmethod
    def of_setting(cls, path: str, place: str) -> Loss:
        """Describe a statement that acts on a compiled library, and that no worker repeats."""
        cause = f"It is used at {place}, and compiled code keeps the effect out of sight."
        return cls.of_repeated_setting(path, cause)

    @classmethod
    def of_repeated_setting(cls, path: str, cause: str) -> Loss:
        return cls(
            path,
            "may have changed a setting that workers do not get.",
            cause,
            "If they need it, repeat that line in a function given to spawnsafe.register_setup."
            f" Then, or if they do not, call spawnsafe.exclude({path!r}).",
        )

    @classmethod
    def of_comparison(cls, error: Exception) -> Loss:
        return cls(
            "The state of the libraries",
            "cannot be compared with a fresh import, so workers may lack the changes made so far.",
            f"Comparing them raised {placeholder.error_summary(error)}",
            "Make such changes in a function given to spawnsafe.register_setup.",
        )

    @classmethod
    def of_failed_load(cls, path: str, failed: Any) -> Loss:
        """Describe what a worker goes without, since the placeholder `failed` stands for it."""
        obstacle = placeholder.obstacle_of(failed)
        return cls(path, "did not reach a worker.", obstacle.cause, obstacle.remedy)

    @classmethod
    def of_remade(cls, path: str, cause: str, remedy: str | None = None) -> Loss:
        """Describe one of the program's values that a worker makes anew, instead of copying."""
        usual = (
            "Make it in a function given to spawnsafe.register_setup. If a new one will do,"
            f" call spawnsafe.keep({path!r})."
        )
        outcome = "is made again in each worker, and may differ from the parent's."
        return cls(path, outcome, cause, remedy or usual)

    @classmethod
    def of_seed(cls, path: str) -> Loss:
        """Describe a compiled function that seeds a generator, whose position cannot be read."""
        return cls(
            path,
            "is called again in each worker, whose random numbers so begin anew.",
            "Under fork they would go on from wherever the parent has got to.",
            "Seed each worker yourself, in a function given to spawnsafe.register_setup, and call"
            f" spawnsafe.exclude({path!r}).",
        )


OTHER_THREADS = Loss(
    "The program's state",
    "may have changed while it was being copied for a worker.",
    "Another thread could not be paused, since it held a lock that a pickling hook needs.",
    "Start the workers before that thread, or while it is idle.",
)


def warn_of_losses(losses: Iterable[Loss]) -> None:
    """Warn once for each path, from the program's own line, so that warning filters match."""
    for loss in losses:
        if loss.path not in _warned_paths:
            message = f"{loss.path} {loss.outcome}\n  {loss.cause}\n  {loss.remedy}"
            warnings.warn(message, NotCarriedWarning, stacklevel=_stack_level_of_user())
            _warned_paths.add(loss.path)  # Last: under the filter "error", every start raises.


def _stack_level_of_user() -> int:
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and not is_user_namespace(frame.f_globals):
        frame, level = frame.f_back, level + 1
    return 1 if frame is None else level


@contextlib.contextmanager
def timing(stage: str) -> Iterator[None]:
    """Note in `stages` how long a block takes."""
    began = perf_counter()
    yield
    stages[stage] = perf_counter() - began


def print_verbose(text: str) -> None:
    if is_verbose.value:
        placeholder.print_notice(text)

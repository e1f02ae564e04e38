"""What `run --verbose` and `run --verify` are told of each start."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING

from .._pickling import notices
from .._records import NamedTuple

if TYPE_CHECKING:
    from .._pickling.cargo import Leaf
    from .losses import Loss
    from .patching import LibraryState
    from .preface import Preface
    from .program import Program


class Account(NamedTuple):
    """What one snapshot holds, and what it leaves behind."""

    program: Program
    preface: Preface
    libraries: LibraryState
    adapted: list[str]  # The libraries whose adapters have read settings.
    losses: list[Loss]
    leaves: list[Leaf]
    size: int
    seconds: float


of_snapshots: list[Callable[[Account], None]] = []
is_verbose = False
stages: dict[str, float] = {}  # The seconds that this worker has taken to get ready.


@contextlib.contextmanager
def timing(stage: str) -> Iterator[None]:
    """Add a block to `stages`."""
    began = perf_counter()
    yield
    stages[stage] = perf_counter() - began


def tell(text: str) -> None:
    """Print a line, under `run --verbose`."""
    if is_verbose:
        notices.tell(text)

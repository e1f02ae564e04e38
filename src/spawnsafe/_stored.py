"""The only two names of ours that a saved file holds. They can never move or change."""

from __future__ import annotations

from pickle import UnpicklingError
from typing import Any

VERSION = 1  # Of the format, which docs/saving.md describes.


def build(version: int, kind: str, *parts: Any) -> Any:
    """Make an object that pickle cannot, or do one step in filling it."""
    from ._saving.loading import KINDS

    if type(version) is int and version > VERSION:
        raise UnpicklingError(
            f"This was saved by a newer spawnsafe, in format {version}, and this one reads formats"
            f" up to {VERSION}. Upgrade spawnsafe to load it."
        )
    if version != VERSION or type(kind) is not str or kind not in KINDS:
        raise UnpicklingError(f"This file is damaged: format {version!r} has no part {kind!r}.")
    return KINDS[kind](*parts)


def finish(_obj: object, _steps: object) -> None:
    """Do nothing. An object's steps are calls of `build`, which ran as `_steps` was unpickled."""

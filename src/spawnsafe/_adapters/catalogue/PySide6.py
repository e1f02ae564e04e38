"""PySide: the signals that a class of the user's declares."""

from __future__ import annotations

import re
from typing import Any

from ..._libraries.paths import deny
from ..._pickling.recipes import Recipe, attempt, reducer


@reducer("PySide6.QtCore.Signal")
def _reduce_signal(signal: Any, _attachments: object) -> Recipe:
    """`str` gives the signatures, as "done(int); done(QString)". Signal takes types by name."""
    signatures = [text.removesuffix(")").partition("(") for text in str(signal).split("; ")]
    overloads = [tuple(re.findall(r"(?:[^,<]|<[^>]*>+)+", types)) for _, _, types in signatures]
    arguments = (type(signal), signatures[0][0], overloads)
    return Recipe(attempt, ("a Qt signal", _make_signal, arguments))


def _make_signal(cls: Any, name: str, overloads: list[tuple[str, ...]]) -> object:
    return cls(*(overloads if overloads[1:] else overloads[0]), name=name)


deny("PySide puts the parent's own application here.", "builtins", "qApp")

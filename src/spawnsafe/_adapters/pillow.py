"""Pillow: a font is loaded again from its file, or from the bytes that it was read from."""

from __future__ import annotations

import io
from typing import Any

from PIL import ImageFont

from .._pickling.instances import make_empty
from .._pickling.recipes import Call, Recipe, attempt_step, reducer


@reducer(ImageFont.FreeTypeFont)
def _reduce_font(font: Any, _attachments: object) -> Recipe:
    """Its own `__getstate__` gives a stream that has been read to its end."""
    source = getattr(font, "font_bytes", font.path)
    options = (font.size, font.index, font.encoding, font.layout_engine)
    others = {name: value for name, value in vars(font).items() if name != "font"}
    step = Call(attempt_step, "a font", _load, font, source, options, others)
    return Recipe(make_empty, (type(font),), [step], False)


def _load(font: Any, source: Any, options: tuple[Any, ...], others: dict[str, Any]) -> None:
    file = io.BytesIO(source) if "font_bytes" in others else source
    ImageFont.FreeTypeFont.__init__(font, file, *options)
    vars(font).update({name: value for name, value in others.items() if name != "font_bytes"})

"""Pillow: a font is loaded again from its file, or from the bytes that it was read from."""

from __future__ import annotations

import io
from typing import Any

from ..._libraries.recorded_opens import FileStamp, RecordedCall, opening_of
from ..._pickling.recipes import Attachments
from ..._pickling.reopening import Reopening, reader, repeat_call


@reader("PIL.ImageFont.FreeTypeFont")
def _describe_font(font: Any, _attachments: Attachments) -> Reopening:
    opening, source = opening_of(font), vars(font).get("font_bytes")
    if source is None:  # FreeType maps the file, and keeps no descriptor by which to find it.
        source = (opening and opening.file) or FileStamp.of(font.path)
    options = (font.size, font.index, font.encoding, font.layout_engine)
    variations = [] if opening is None else list(opening.later_calls.values())
    kept = ("path", "size", "index", "encoding", "layout_engine")
    return Reopening(_open_font, (source, options, variations), in_place=True, kept=kept)


def _open_font(font: Any, source: Any, options: Any, variations: list[RecordedCall]) -> None:
    from PIL import ImageFont

    base = ImageFont.FreeTypeFont
    base.__init__(font, io.BytesIO(source) if type(source) is bytes else source, *options)
    for call in variations:
        repeat_call(font, base, call)

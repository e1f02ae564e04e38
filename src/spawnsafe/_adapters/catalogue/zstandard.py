"""zstandard: compressors and decompressors, which keep nothing between calls, are made again."""

from __future__ import annotations

from typing import Any

from ..._compat import layout
from ..._inspect import names
from ..._libraries.recorded_opens import RecordedCall, opening_of
from ..._pickling import recipes
from ..._pickling.instances import make_empty
from ..._pickling.recipes import Recipe, attempt, reducer
from ..._pickling.reopening import recorded, repeat_call


@reducer("zstandard.backend_c.ZstdCompressor", "zstandard.backend_c.ZstdDecompressor")
def _reduce_codec(codec: Any, _attachments: object) -> Recipe:
    what = names.describe(type(codec))
    return Recipe(attempt, (what, _make_codec, (type(codec), recorded(codec, what).call)))


def _make_codec(cls: type, call: RecordedCall) -> object:
    codec = make_empty(cls)
    repeat_call(codec, layout.native_base(cls), call)
    return codec


@reducer("zstandard.backend_c.ZstdCompressionDict")
def _reduce_dictionary(dictionary: Any, _attachments: object) -> Recipe:
    return Recipe(attempt, ("a dictionary", type(dictionary), (dictionary.as_bytes(),)))


for _name in ("ZstdCompressor", "ZstdDecompressor"):
    recipes.REFUSAL_CHECKS[f"zstandard.backend_c.{_name}"] = lambda codec: not opening_of(codec)

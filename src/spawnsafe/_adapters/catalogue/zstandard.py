"""zstandard: compressors and decompressors, which keep nothing between calls, are made again."""

from __future__ import annotations

from typing import Any

from ..._pickling.recipes import Recipe, attempt, reducer
from ..._pickling.reopening import made_by_recorded_call

made_by_recorded_call("zstandard.backend_c.ZstdCompressor", "zstandard.backend_c.ZstdDecompressor")


@reducer("zstandard.backend_c.ZstdCompressionDict")
def _reduce_dictionary(dictionary: Any, _attachments: object) -> Recipe:
    return Recipe(attempt, ("a dictionary", type(dictionary), (dictionary.as_bytes(),)))

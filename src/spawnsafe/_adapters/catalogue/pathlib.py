"""pathlib: a column of parsed paths. Before Python 3.12, pickle has each path parsed again."""

from __future__ import annotations

import operator
import pathlib
import sys
from typing import TYPE_CHECKING, Any

from ..._pickling import recipes

if TYPE_CHECKING:
    from ..._transport.columns import Column, ColumnMaker

_PARSED = ("_drv", "_root", "_parts")  # A path's other slots are caches.


def _encode_paths(paths: list[Any], encoder: ColumnMaker) -> Column:
    encoder.note(paths)
    columns = (encoder.plain(list(map(operator.attrgetter(name), paths))) for name in _PARSED)
    return encoder.make(len(paths), _make_paths, type(paths[0]), *columns)


def _make_paths(cls: Any, drives: list[str], roots: list[str], parts: list[list[str]]) -> Any:
    return list(map(cls._from_parsed_parts, drives, roots, parts))


if sys.version_info < (3, 12):
    for _name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"):
        recipes.COLUMN_ENCODERS[id(vars(pathlib)[_name])] = _encode_paths

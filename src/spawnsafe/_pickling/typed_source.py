"""Sends along the source of code that has no file, such as a cell's, for tracebacks to show."""

from __future__ import annotations

import linecache
import marshal
from types import CodeType
from typing import Any

_LONGEST = 256 * 1024
_tables: Any = linecache
# Newer prompts keep a table of their own.
_key: Any = getattr(linecache, "_make_key", None) or getattr(linecache, "_code_key", None)


def entry_for(code: CodeType) -> tuple[Any, ...] | None:
    """Return linecache's entry for such code."""
    entry = _tables.cache.get(code.co_filename)
    if entry is None and _key:
        entry = _tables._interactive_cache.get(_key(code))
    has_no_file = type(entry) is tuple and len(entry) == 4 and entry[1] is None
    return entry if has_no_file and entry[0] < _LONGEST else None


def load(marshalled: bytes, entry: tuple[Any, ...]) -> CodeType:
    """Return the code, and make its source known in this process."""
    code: CodeType = marshal.loads(marshalled)
    if code.co_filename not in ("<string>", "<stdin>"):  # Other code has these names too.
        _tables.cache[code.co_filename] = entry
    elif _key:
        _register(code, entry)
    return code


def _register(code: CodeType, entry: tuple[Any, ...]) -> None:
    _tables._interactive_cache[_key(code)] = entry
    for part in code.co_consts:
        if type(part) is CodeType:
            _register(part, entry)

"""Finds the code of a program that has no file: a notebook's cells, or lines at a prompt.

A code object from a cell travels with its `linecache` entry, so that a worker's traceback shows the
source. Workers need only that part of this file, so `ast` is imported on demand. In the parent, the
code that has been entered stands in for the source of `__main__` (see `_snapshot.program`).
"""

from __future__ import annotations

import functools
import linecache
import marshal
import sys
from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any

from .. import _state
from .._compat import lazy_install
from .._compat.interpreter import no_warnings
from . import ipython

if TYPE_CHECKING:
    import ast

_MAX_SOURCE_SIZE = 256 * 1024  # Longer source is not sent.
_PROMPT_FILENAMES = ("<stdin", "<python-input", "<console", "<input", "<pyshell")
_linecache: Any = linecache  # For its private names.
# Newer Pythons keep the prompt's source in `linecache._interactive_cache`, under this key.
_code_key: Any = getattr(linecache, "_make_key", None) or getattr(linecache, "_code_key", None)
# The code run at a prompt, as an ordered set.
_entered: dict[CodeType, None] = _state.container({})


def linecache_entry(code: CodeType) -> tuple[Any, ...] | None:
    """Return linecache's `(size, mtime, lines, name)` for code that has no file, or else None."""
    entry = _linecache.cache.get(code.co_filename)
    if entry is None and _code_key:
        entry = _linecache._interactive_cache.get(_code_key(code))
    has_no_file = type(entry) is tuple and len(entry) == 4 and entry[1] is None
    return entry if has_no_file and entry[0] < _MAX_SOURCE_SIZE else None


def load_code_with_source(marshalled: bytes, entry: tuple[Any, ...]) -> CodeType:
    """Return the code, and make its source known in this process."""
    code: CodeType = marshal.loads(marshalled)
    if code.co_filename not in ("<string>", "<stdin>"):  # Unrelated code shares these names.
        _linecache.cache[code.co_filename] = entry
    elif _code_key:
        _cache_interactive(code, entry)
    return code


def _cache_interactive(code: CodeType, entry: tuple[Any, ...]) -> None:
    _linecache._interactive_cache[_code_key(code)] = entry
    for part in code.co_consts:
        if type(part) is CodeType:
            _cache_interactive(part, entry)


@functools.cache
def follow_prompt() -> None:
    """Keep the code entered at Python's own prompt from now on. The cache makes this run once."""

    def audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
        is_code = event == "exec" and type(arguments[0]) is CodeType
        if is_code and arguments[0].co_filename.startswith(_PROMPT_FILENAMES):
            _entered[arguments[0]] = None

    if ipython.shell() is None:
        sys.addaudithook(audit_hook)


def entered_code() -> list[CodeType]:
    """Return the code of the prompt's lines, the cells or `-c`. The last may still be running."""
    return [*_entered, *(code for _, code in _cells())]


def entered_trees() -> list[ast.Module]:
    """Return the syntax trees of the cells or `-c`."""
    return [tree for tree, _ in _cells()]


def _cells() -> Iterator[tuple[ast.Module, CodeType]]:
    shell = ipython.shell()
    if shell is not None:
        texts = shell.history_manager.input_hist_parsed
    else:
        texts = [] if lazy_install.is_helper_process() else [lazy_install.given_code()]
    return filter(None, (_compile_cell(text) for text in texts if type(text) is str and text))


@functools.cache
def _compile_cell(text: str) -> tuple[ast.Module, CodeType] | None:
    import ast

    try:
        with no_warnings():
            tree = ast.parse(text)
            calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
            tree.body += [statement for call in calls for statement in _statements_in_magic(call)]
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return tree, compile(tree, "<cell>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _statements_in_magic(call: ast.Call) -> list[ast.stmt]:
    """Parse the code under a magic: IPython turns `%time f()` into `run_line_magic(..., "f()")`."""
    if getattr(call.func, "attr", "") in ("run_cell_magic", "run_line_magic") and call.args:
        name, text = (getattr(call.args[index], "value", None) for index in (0, -1))
        if name in ("time", "capture", "prun") and type(text) is str:
            cell = _compile_cell(text)
            return cell[0].body if cell else []
    return []

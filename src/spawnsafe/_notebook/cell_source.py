"""The top level of a program that has no file: the cells of a notebook, or lines at a prompt."""

from __future__ import annotations

import ast
import functools
import linecache
import marshal
import sys
from types import CodeType
from typing import Any

from .. import _state
from .._compat import lazy_install
from .._compat.interpreter import no_warnings
from . import ipython

# SECTION: Sends along the source of code that has no file, such as a cell's, for tracebacks to show.


_LONGEST = 256 * 1024
_tables: Any = linecache
# Newer prompts keep a table of their own.
_key: Any = getattr(linecache, "_make_key", None) or getattr(linecache, "_code_key", None)


def linecache_entry(code: CodeType) -> tuple[Any, ...] | None:
    """Return linecache's entry for such code."""
    entry = _tables.cache.get(code.co_filename)
    if entry is None and _key:
        entry = _tables._interactive_cache.get(_key(code))
    has_no_file = type(entry) is tuple and len(entry) == 4 and entry[1] is None
    return entry if has_no_file and entry[0] < _LONGEST else None


def load_code_with_source(marshalled: bytes, entry: tuple[Any, ...]) -> CodeType:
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


_entered: dict[CodeType, None] = _state.own({})  # At a prompt, in order and each once.


@functools.cache
def follow_prompt() -> None:
    """Keep the code of what is entered from now on. Python's own prompt keeps no history."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and type(arguments[0]) is CodeType:
            name = arguments[0].co_filename
            if name.startswith(("<stdin", "<python-input", "<console", "<input", "<pyshell")):
                _entered[arguments[0]] = None

    if ipython.shell() is None:
        sys.addaudithook(hear)


def cells() -> list[tuple[ast.Module, CodeType]]:
    """Return the cells that were run, or the code after `-c`. The last may still be running."""
    shell = ipython.shell()
    if shell is not None:
        texts = shell.history_manager.input_hist_parsed
    else:
        texts = [] if lazy_install.is_helper_process() else [lazy_install.given_code()]
    found = (_compiled(text) for text in texts if type(text) is str and text)
    return [cell for cell in found if cell is not None]


def entered_code() -> list[CodeType]:
    """Return all such code that has run, as far as it is known."""
    return [*_entered, *(compiled for _, compiled in cells())]


@functools.cache
def _compiled(text: str) -> tuple[ast.Module, CodeType] | None:
    try:
        with no_warnings():
            tree = ast.parse(text)
            tree.body += [part for inner in _under_magics(tree) for part in inner.body]
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return tree, compile(tree, "<cell>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _under_magics(tree: ast.Module) -> list[ast.Module]:
    """IPython turns the code under `%%time` and the like into a string."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    found: list[ast.Module] = []
    for call in calls:
        if getattr(call.func, "attr", "") in ("run_cell_magic", "run_line_magic") and call.args:
            name, text = (getattr(call.args[at], "value", None) for at in (0, -1))
            if name in ("time", "capture", "prun") and type(text) is str:
                found += (_compiled(text) or ())[:1]
    return found

"""The top level of a program that has no file: the cells of a notebook, or lines at a prompt."""

from __future__ import annotations

import ast
import functools
import sys
from types import CodeType
from typing import Any

from .. import _switches
from .._cpython import notebook
from .._cpython.warning_filters import no_warnings

_entered: dict[CodeType, None] = {}  # At a prompt, in order and each once.


@functools.cache
def follow_prompt() -> None:
    """Keep the code of what is entered from now on. Python's own prompt keeps no history."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and type(arguments[0]) is CodeType:
            name = arguments[0].co_filename
            if name.startswith(("<stdin", "<python-input", "<console", "<input", "<pyshell")):
                _entered[arguments[0]] = None

    if notebook.shell() is None:
        sys.addaudithook(hear)


def cells() -> list[tuple[ast.Module, CodeType]]:
    """Return the cells that were run, or the code after `-c`. The last may still be running."""
    shell = notebook.shell()
    if shell is not None:
        texts = shell.history_manager.input_hist_parsed
    else:
        texts = [] if _switches.is_helper_process() else [_switches.given_code()]
    found = (_compiled(text) for text in texts if type(text) is str and text)
    return [cell for cell in found if cell is not None]


def code() -> list[CodeType]:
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

"""The adapter for IPython: what stays behind, and what replaces the front end in a worker.

Reducers and `_capture` run in the parent, and `_restore` in a worker. See `_adapters.registry`.
"""

from __future__ import annotations

import builtins
import sys
from types import FunctionType, MethodType
from typing import Any

from .. import _state
from .._adapters.registry import nothing_to_undo, register
from .._compat import imports
from .._inspect.names import load_global
from .._pickling.recipes import CALLABLE_REDUCERS, Recipe, Refusal, identity, never_carried, reducer
from . import ipython, output

# Whether this process is a worker, at any depth, of an IPython shell.
_has_shell_ancestor = _state.Value(False)


@never_carried(
    "IPython.core.interactiveshell.InteractiveShell",
    "IPython.core.history.HistoryAccessorBase",
    "ipykernel.kernelbase.Kernel",
    "ipykernel.kernelapp.IPKernelApp",
)
def _refuse_shell(_shell: object) -> Refusal:
    return Refusal(ipython.CAUSE, ipython.REMEDY)


@never_carried("ipywidgets.widgets.widget.Widget")
def _refuse_widget(_widget: object) -> Refusal:
    return Refusal(
        "It is a widget, and only the kernel can speak to the notebook's page.",
        "Read its value before starting the worker, and update it from the results.",
    )


@reducer("ipykernel.iostream.OutStream")
def _reduce_stream(stream: Any, _attachments: object) -> Recipe:
    """Reduce a kernel stream that is not `sys.stdout` now, like a logger's under `%%capture`."""
    name = "__stderr__" if stream.name == "stderr" else "__stdout__"
    return Recipe(load_global, ("sys", name), attributes=False)


def _reduce_writer(obj: Any) -> Recipe | None:
    """Reduce `sys.stdout.write`, less the wrappers that IPython and `output` put around it."""
    if type(obj) is MethodType:
        if ipython.is_cell_stream(obj.__self__) and obj.__name__ in ("write", "flush", "isatty"):
            return Recipe(getattr, (obj.__self__, obj.__name__), attributes=False)
        return None
    if type(obj) is not FunctionType:
        return None
    wrapped = output.wrapped_method(obj)
    code = obj.__code__
    # `InteractiveShell._tee` wraps `write` while a cell runs, to keep a history of the output.
    is_ipythons = obj.__globals__.get("__name__") == "IPython.core.interactiveshell"
    if is_ipythons and code.co_name == "write" and "original_write" in code.co_freevars:
        wrapped = (obj.__closure__ or ())[code.co_freevars.index("original_write")].cell_contents
    return None if wrapped is None else Recipe(identity, (wrapped,), attributes=False)


def _capture() -> list[bool]:
    """Return [True] under a shell, or else [], which means that `_restore` is not called."""
    return [True] if _has_shell_ancestor.value or ipython.shell() is not None else []


def _restore(_captured: object) -> None:
    _has_shell_ancestor.value = True
    vars(builtins).setdefault("display", _display)
    imports.when_imported("tqdm.notebook", _draw_bars_as_text)


def _display(*objects: object, **_options: object) -> None:
    """Replace the builtin `display` of cells. IPython's also just prints if it has no shell."""
    print(*objects)


def _draw_bars_as_text() -> None:
    """Strip `tqdm_notebook` of its overrides, so that it prints as its base class does."""
    cls = sys.modules["tqdm.notebook"].tqdm_notebook
    for name, member in list(vars(cls).items()):
        if type(member) in (FunctionType, staticmethod, property):
            delattr(cls, name)
    # The base class needs these two attributes, which a bar made in the parent lacks.
    cls.colour = None
    cls.sp = lambda bar, text: bar.status_printer(bar.fp)(text)


CALLABLE_REDUCERS.append(_reduce_writer)
# "sys" means always: `display` is needed even in a worker that never imports IPython.
register("sys", _capture, _restore, make_undo=nothing_to_undo)

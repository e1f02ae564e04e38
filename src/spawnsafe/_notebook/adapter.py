"""IPython and its kernel: what stays behind, and what a worker has in place of a front end."""

from __future__ import annotations

import builtins
import sys
from types import FunctionType, MethodType
from typing import Any

from .. import _state
from .._adapters.registry import register
from .._compat import imports
from .._inspect.names import load_global
from .._pickling.recipes import CALLABLE_REDUCERS, Recipe, Refusal, identity, never_carried, reducer
from . import ipython, output

# By module and name of a function, the variable that holds what it stands in front of.
_COVERS = {
    ("IPython.core.interactiveshell", "write"): "original_write",
    (output.__name__, "act"): "stock",
}
_is_beneath_shell = _state.Value(False)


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
    """One that is not `sys.stdout` just now, as a logging handler's is under `%%capture`."""
    name = "__stderr__" if stream.name == "stderr" else "__stdout__"
    return Recipe(load_global, ("sys", name), (), False)


def _reduce_writer(obj: Any) -> Recipe | None:
    """Reduce `sys.stdout.write`, which IPython and our relay each cover with a function."""
    if type(obj) is MethodType:
        if ipython.is_cell_stream(obj.__self__) and obj.__name__ in ("write", "flush", "isatty"):
            return Recipe(getattr, (obj.__self__, obj.__name__), (), False)
        return None
    covered = _COVERS.get((obj.__globals__.get("__name__"), obj.__code__.co_name))
    if covered not in obj.__code__.co_freevars:
        return None
    inner = obj.__closure__[obj.__code__.co_freevars.index(covered)].cell_contents
    return Recipe(identity, (inner,), (), False)


CALLABLE_REDUCERS.append(_reduce_writer)


def _capture() -> list[bool]:
    return [True] if _is_beneath_shell.value or ipython.shell() is not None else []


def _restore(_state: object) -> None:
    _is_beneath_shell.value = True
    vars(builtins).setdefault("display", _display)
    imports.when_imported("tqdm.notebook", _draw_bars_as_text)


def _display(*objects: object, **_options: object) -> None:
    """Cells have this name without importing it. With no shell, IPython's prints too."""
    print(*objects)


def _draw_bars_as_text() -> None:
    cls = sys.modules["tqdm.notebook"].tqdm_notebook
    for name, member in list(vars(cls).items()):
        if type(member) in (FunctionType, staticmethod, property):
            delattr(cls, name)
    # A bar that the parent made has neither of these.
    cls.colour = None
    cls.sp = lambda bar, text: bar.status_printer(bar.fp)(text)


register("sys", _capture, _restore, lambda: lambda: None)

"""IPython and its kernel: what stays behind, and what a worker has in place of a front end."""

from __future__ import annotations

import builtins
import sys
from types import FunctionType
from typing import Any

from .._cpython import imports, notebook
from .._pickling import shell_globals
from .._pickling.names import load_global
from .._pickling.recipes import Recipe, Refusal, reducer, refuser
from . import register

_is_beneath_shell = False


@refuser(
    "IPython.core.interactiveshell.InteractiveShell",
    "IPython.core.history.HistoryAccessorBase",
    "ipykernel.kernelbase.Kernel",
    "ipykernel.kernelapp.IPKernelApp",
)
def _refuse_shell(_shell: object) -> Refusal:
    return Refusal(shell_globals.CAUSE, shell_globals.REMEDY)


@refuser("ipywidgets.widgets.widget.Widget")
def _refuse_widget(_widget: object) -> Refusal:
    return Refusal(
        "It is a widget, and only the kernel can speak to the notebook's page.",
        "Read its value before starting the worker, and update it from the results.",
    )


@reducer("ipykernel.iostream.OutStream")
def _reduce_stream(stream: Any, _cargo: object) -> Recipe:
    """One that is not `sys.stdout` just now, as a logging handler's is under `%%capture`."""
    name = "__stderr__" if stream.name == "stderr" else "__stdout__"
    return Recipe(load_global, ("sys", name), (), False)


def _capture() -> list[bool]:
    return [True] if _is_beneath_shell or notebook.shell() is not None else []


def _restore(_state: object) -> None:
    global _is_beneath_shell
    _is_beneath_shell = True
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

"""Runs the cells of an .ipynb file in IPython, in the program's process, for `run` and `check`."""

from __future__ import annotations

import json
import sys
from typing import Any


def run(path: str) -> None:
    """Run each code cell in `__main__`, as a kernel would. Exit with 1 at the first that fails."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            cells = [cell for cell in json.load(file)["cells"] if cell["cell_type"] == "code"]
        texts = ["".join(cell["source"]) for cell in cells]
        module: Any = __import__("IPython.core.interactiveshell", fromlist=["InteractiveShell"])
    except ImportError:
        sys.exit(f"spawnsafe: {path} needs IPython, which {sys.executable} lacks.")
    except OSError as error:
        sys.exit(f"spawnsafe: cannot read {path}: {error.strerror}.")
    except (ValueError, LookupError, TypeError):
        sys.exit(f"spawnsafe: {path} is not a Jupyter notebook of format 4.")
    config = sys.modules["traitlets.config"].Config()
    config.HistoryManager.hist_file = ":memory:"
    shell = module.InteractiveShell.instance(config=config, user_module=sys.modules["__main__"])
    for number, text in enumerate(texts, 1):
        name = f"{path}[cell {number}]"
        shell.compile.get_code_name = lambda *_, name=name: name
        if not shell.run_cell(text, store_history=True).success:
            sys.exit(1)

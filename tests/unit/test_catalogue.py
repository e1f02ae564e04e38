"""The catalogue of adapters."""

import ast
from pathlib import Path

from spawnsafe import _adapters


def test_bundlers_are_shown_every_adapter():
    tree = ast.parse(Path(_adapters.__file__).with_name("for_bundlers.py").read_text("utf-8"))
    named = {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert named == {module.rpartition(".")[2] for module in _adapters._files().values()}

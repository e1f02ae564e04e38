"""The package's own rules: one-way imports, a core with no dependencies, a small surface."""

import ast
import sys
from pathlib import Path

import pytest

import spawnsafe

PACKAGE = Path(spawnsafe.__file__).parent
LAYERS = """
    _errors _switches _ownership _lifetime _records _replacing _console _cpython _libraries
    _pickling _adapters _saving pickle _checkpoints _snapshot _explain _guards _launch _patches
    _descendants _install _enabled _check _verify _report _extension _api testing _tools
    __init__ __main__
""".split()  # noqa: SIM905
TOOLS = {"_console", "_check", "_report", "_tools"}
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports(file):
    """Yield the top-level name of each import, and whether it is one of ours."""
    for node in ast.walk(ast.parse((PACKAGE / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0], False
        elif isinstance(node, ast.ImportFrom) and node.level == len(file.parts):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((name.partition(".")[0], True) for name in names)


@pytest.mark.parametrize("file", FILES, ids=str)
def test_imports_run_one_way_and_only_adapters_and_tools_use_other_packages(file):
    layer = file.parts[0].removesuffix(".py")
    for name, ours in imports(file):
        if "_stored" in (name, layer):  # Files name it, so it stands outside the layers.
            continue
        if ours:
            assert LAYERS.index(name) <= LAYERS.index(layer)
        elif layer != "_adapters" and "pyinstaller" not in file.parts:
            allowed = {"psutil", "pytest", "rich", "tomli", "tomllib"} if layer in TOOLS else set()
            assert name in {*sys.stdlib_module_names, "annotationlib", "spawnsafe", *allowed}


def test_public_names():
    public = {name for name in dir(spawnsafe) if not name.startswith("_")}
    public -= {"pickle", "testing"}  # These modules are there once they have been imported.
    assert public == set(spawnsafe.__all__)
    assert all(getattr(spawnsafe, name).__name__ == name for name in public)
    assert public == {
        "NotCarriedError",
        "NotCarriedWarning",
        "install",
        "uninstall",
        "get_context",
        "keep",
        "exclude",
    } | {
        "register_adapter",
        "register_setup",
        "explain",
        "WorkerLostError",
        "save",
        "load",
    }

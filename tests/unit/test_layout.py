"""The package's own rules: one-way imports, one owner of state, and a small public surface."""

import ast
import graphlib
import sys
from pathlib import Path

import spawnsafe

PACKAGE = Path(spawnsafe.__file__).parent
# From the bottom up. A module belongs to the longest entry with which its name begins, and may
# import only from its own layer and those before it.
LAYERS = [
    "_version",
    *("_errors", "_state", "_compat", "_known_libraries"),
    *("_notebook.ipython", "_notebook.cell_source", "_inspect"),
    *("_libraries", "_pickling", "_transport", "_adapters", "_diagnose", "_messages", "_saving"),
    *("pickle", "_saving.files", "_snapshot", "_diagnose.explain", "_notebook", "_supervision"),
    *(
        "_notebook.interrupts",
        "_launch",
        "_install",
        "_enabled",
        "_check",
        "_verify",
        "_report",
        "_notebook.extension",
    ),
    *("_explain", "_api", "testing", "_cli", "__init__", "__main__"),
]
# Saved files name `_stored`. The others import a notebook's module only inside IPython.
UPWARD = {
    ("_adapters.for_bundlers", "_notebook.adapter"),
    ("_stored", "_saving.loading"),
    ("_saving.reducers", "_stored"),
    ("_supervision.attach", "_notebook.interrupts"),
    ("_notebook.ipython", "_pickling.placeholder"),
}
DEPENDENCIES = {"psutil", "pytest", "rich", "tomli"}
TOOLS = ("_check", "_cli", "_report", "_diagnose.console")
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def tree_of(module):
    """No global keeps these trees: other tests take snapshots of this very process."""
    return ast.parse(FILES[module].read_bytes())


def own_imports(module):
    """Yield the modules of ours that one imports, anywhere in its file."""
    for node in ast.walk(tree_of(module)):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*module.split(".")[: -node.level], *filter(None, [node.module])]
            for alias in node.names:
                choices = ([alias.name], [alias.name, "__init__"], [], ["__init__"])
                yield next(filter(FILES.__contains__, (".".join(base + end) for end in choices)))


def other_imports(module):
    """Yield the top-level names of a module's absolute imports."""
    for node in ast.walk(tree_of(module)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def layer_of(module):
    return LAYERS.index(max((one for one in LAYERS if f"{module}.".startswith(f"{one}.")), key=len))


def test_no_files_import_each_other():
    """`static_order` raises, and names the circle, if there is one."""
    graph = {module: set(own_imports(module)) for module in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_imports_run_down_the_layers():
    edges = {(module, target) for module in FILES for target in own_imports(module)}
    assert edges >= UPWARD
    assert not {edge for edge in edges - UPWARD if layer_of(edge[1]) > layer_of(edge[0])}


def test_only_adapters_and_tools_use_other_packages():
    standard = {*sys.stdlib_module_names, "annotationlib", "tomllib", "spawnsafe"}
    for module in FILES:
        if not module.startswith(("_adapters", "_cli.pyinstaller")):
            allowed = standard | (DEPENDENCIES if module.startswith(TOOLS) else set())
            assert set(other_imports(module)) <= allowed, module


def is_empty_container(node):
    text = "" if node is None else ast.unparse(node)
    return text in ("{}", "[]", "set()") or text.startswith("weakref.Weak")


def test_mutable_state_is_declared_through_its_owner():
    """`_state` resets it after a fork. A registry that imports fill has an upper-case name."""
    strays = []
    for module in FILES:
        if module in ("_state", "_compat.lazy_install"):  # Every enabled program imports that.
            continue
        tree = tree_of(module)
        strays += [(module, *node.names) for node in ast.walk(tree) if isinstance(node, ast.Global)]
        for node in tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and is_empty_container(node.value):
                name = ast.unparse(getattr(node, "target", None) or node.targets[0])
                strays += [] if name.isupper() else [(module, name)]
    assert not strays


def test_public_names():
    public = {name for name in dir(spawnsafe) if not name.startswith("_")}
    public -= {"pickle", "testing"}  # These modules are there once they have been imported.
    assert public == set(spawnsafe.__all__)
    assert all(getattr(spawnsafe, name).__name__ == name for name in public)
    assert public == {
        *("NotCarriedError", "NotCarriedWarning", "WorkerLostError", "install", "uninstall"),
        *("get_context", "keep", "exclude", "register_adapter", "register_setup", "explain"),
        *("register_reader", "remade", "save", "load"),
    }

"""Which changes to a library reach a worker, and which give a warning. One run serves all rows."""

import json
import textwrap

import pytest
from harness import METHODS, Project, programs_beside

read_program = programs_beside(__file__)

CARRIED, WITHHELD, QUIET = "carried", "withheld with a warning", "left behind quietly"
RUNNING = "(lambda g: (next(g), g)[1])(n for n in range(3))"
BOX = "class Box:\n    pass\nbox = Box()\n"

# By name: a library, a change to it, an expression that shows the change, and what must happen.
TABLE = {
    "global": ("x = 1", "lib.x = 2", "lib.x", CARRIED),
    "new_global": ("", "lib.x = 2", "hasattr(lib, 'x')", CARRIED),
    "deleted_global": ("x = 1", "del lib.x", "hasattr(lib, 'x')", CARRIED),
    "named_like_a_latch": (
        "_initialized = False\ndef go():\n    global _initialized\n    _initialized = True",
        "lib.go()",
        "lib._initialized",
        CARRIED,
    ),
    "named_like_a_cache": ("_cache = {}", "lib._cache[1] = 2", "lib._cache", CARRIED),
    "large": ("x = []", "lib.x.extend(range(200_000))", "len(lib.x)", CARRIED),
    "deep": ("x = [[[[[[[[{}]]]]]]]]", "lib.x[0][0][0][0][0][0][0][0][1] = 2", "lib.x", CARRIED),
    "dict_order": ("x = {'a': 1, 'b': 2}", "lib.x['a'] = lib.x.pop('a')", "[*lib.x]", CARRIED),
    "set": ("x = {1}", "lib.x.add(2)", "sorted(lib.x)", CARRIED),
    "set_order": ("x = {*range(99)}", "lib.x -= {*range(99)} - {9, 16}", "[*lib.x]", CARRIED),
    "deque": ("from collections import deque\nx = deque()", "lib.x.append(1)", "lib.x", CARRIED),
    "attribute": (BOX, "lib.box.x = 1", "vars(lib.box)", CARRIED),
    "slot_declared_again": (
        "class A: __slots__ = 'x'\nclass B(A): __slots__ = 'x'\nb = B()\nb.x = 1",
        "lib.b.x = 2",
        "lib.b.x",
        CARRIED,
    ),
    "class_attribute": (BOX, "lib.Box.x = 1", "hasattr(lib.box, 'x')", CARRIED),
    "class_of_instance": (
        f"{BOX}class Other: pass",
        "lib.box.__class__ = lib.Other",
        "type(lib.box).__name__",
        CARRIED,
    ),
    "slot": (
        "class Box:\n    __slots__ = ['x']\nbox = Box()",
        "lib.box.x = 1",
        "hasattr(lib.box, 'x')",
        CARRIED,
    ),
    "default": ("def f(x=1): return x", "lib.f.__defaults__ = (2,)", "lib.f()", CARRIED),
    "mutable_default": ("def f(x=[]): return x", "lib.f().append(1)", "lib.f()", CARRIED),
    "function_attribute": ("def f(): pass", "lib.f.x = 1", "vars(lib.f)", CARRIED),
    "cell": (
        "def make(x):\n    def put(new):\n        nonlocal x\n        x = new\n"
        "    return put, lambda: x\nput, get = make(1)",
        "lib.put(2)",
        "lib.get()",
        CARRIED,
    ),
    "cached_result": (
        "import functools\n@functools.cache\ndef settings(): return {}",
        "lib.settings()['x'] = 1",
        "lib.settings()",
        CARRIED,
    ),
    "random": (
        "import random\nx = random.Random(1)",
        "lib.x.seed(2)",
        "lib.x.getstate()[1][:3]",
        CARRIED,
    ),
    "counter": ("import itertools\nx = itertools.count()", "next(lib.x)", "lib.x", CARRIED),
    "bytearray": ("x = bytearray(2)", "lib.x[0] = 1", "lib.x", CARRIED),
    "thread_local": (
        "import threading\nx = threading.local()",
        "lib.x.y = 1",
        "vars(lib.x)",
        CARRIED,
    ),
    "context_variable": (
        "import contextvars\nx = contextvars.ContextVar('x', default=1)",
        "lib.x.set(2)",
        "lib.x.get()",
        CARRIED,
    ),
    "virtual_subclass": (
        "import abc\nclass Base(abc.ABC): pass",
        "lib.Base.register(int)",
        "isinstance(1, lib.Base)",
        CARRIED,
    ),
    "logger": (
        "import logging\nlog = logging.getLogger(__name__ + '.inner')\nlogging.getLogger(__name__)",
        "lib.log.parent.setLevel(3)",
        "lib.log.getEffectiveLevel()",
        CARRIED,
    ),
    "keyed_by_id": (f"{BOX}x = {{}}", "lib.x[id(lib.box)] = 1", "id(lib.box) in lib.x", CARRIED),
    "keyed_by_thread": (
        "from threading import get_ident\nowner = {}",
        "lib.owner['thread'] = lib.get_ident()",
        "lib.owner.get('thread') == lib.get_ident()",
        CARRIED,
    ),
    "entry_of_sys_modules": ("", "sys.modules['alias'] = lib", "'alias' in sys.modules", CARRIED),
    "generator": ("x = None", f"lib.x = {RUNNING}", "lib.x is None", WITHHELD),
    "all_or_nothing": ("x = {}", f"lib.x.update(a=1, b={RUNNING})", "'a' in lib.x", WITHHELD),
    "socket": ("import socket\nx = None", "lib.x = lib.socket.socket()", "lib.x is None", WITHHELD),
    "in_a_set": (
        f"{BOX}x = {{Box()}}",
        "next(iter(lib.x)).y = 1",
        "vars(next(iter(lib.x)))",
        CARRIED,
    ),
    "flag_for_what_is_withheld": (
        f"ready, x = False, None\ndef go():\n    global ready, x\n    ready, x = True, {RUNNING}",
        "lib.go()",
        "lib.ready",
        WITHHELD,
    ),
    "excluded": ("x = 1", "lib.x = 2; spawnsafe.exclude('lib_excluded.x')", "lib.x", QUIET),
    "excluded_leaf": (
        "x = None",
        f"lib.x = {RUNNING}; spawnsafe.exclude('lib_excluded_leaf.x')",
        "lib.x is None",
        QUIET,
    ),
    "kept": (
        "x = {}",
        f"lib.x.update(a=1, b={RUNNING}); spawnsafe.keep('lib_kept.x')",
        "'a' in lib.x",
        CARRIED,
    ),
    "c_library_loaded_on_demand": (
        "import ctypes\nx = None",
        "lib.x = lib.ctypes.PyDLL('', handle=lib.ctypes.pythonapi._handle)",
        "lib.x is None",
        QUIET,
    ),
}
PROGRAM = read_program("program")


@pytest.fixture(scope="module", params=METHODS)
def observed(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("policy"))
    project.write("rows.json", json.dumps(TABLE))
    for name, (library, *_) in TABLE.items():
        project.write(f"site-packages/lib_{name}.py", library)
    return json.loads(project.run(textwrap.dedent(PROGRAM), request.param).lines[0])


@pytest.mark.parametrize("name", TABLE)
def test_change_to_a_library(observed, name):
    fresh, in_parent, in_worker = (values[name] for values in observed[:3])
    warned = [text.split()[0] for text in observed[3] if text.startswith(f"lib_{name}.")]
    outcome = TABLE[name][3]
    assert fresh != in_parent
    assert in_worker == (in_parent if outcome == CARRIED else fresh)
    assert bool(warned) == (outcome == WITHHELD)
    assert len(warned) == len(set(warned))


def test_nothing_else_is_warned_of(observed):
    assert [text for text in observed[3] if not text.startswith("lib_")] == []

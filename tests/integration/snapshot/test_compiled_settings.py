"""What a program does to a compiled library with no adapter is repeated, or ends in a warning."""

import pytest
from harness import posix_only, require

pytestmark = posix_only

# Its state is in C: the seed of libc's generator, and a block of memory behind a handle.
KIT = """
import ctypes, functools

libc = ctypes.CDLL(None)
libc.calloc.restype = ctypes.c_void_p

def tune(seed):
    libc.srand(seed)

def save(path):
    libc.getpid()

def draw():
    return libc.rand()

class Block:
    def __init__(self, first=0):
        self.handle = ctypes.cast(libc.calloc(8, 1), ctypes.POINTER(ctypes.c_long))
        self.handle[0] = first

    def add(self, number):
        self.handle[0] += number
        return number

    def total(self):
        return self.handle[0]

class Forgetful(Block):
    def __getstate__(self):
        return {"kind": "block"}

    def __setstate__(self, state):
        self.__init__()

class Record(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p)]

    def __reduce__(self):
        return Record, (self.name,)

class Numbered:
    def __init__(self):
        self.address = libc.calloc(8, 1)

    def total(self):
        return ctypes.c_long.from_address(self.address).value

    def close(self):
        libc.free(ctypes.c_void_p(self.address))

def logged(method):
    return functools.wraps(method)(lambda self: method(self))

class Decorated:
    __init__, total, close = Numbered.__init__, Numbered.total, logged(Numbered.close)
"""
PROGRAM = """
import itertools, multiprocessing, random, sys
sys.path.append("site-packages")
import kit
{top}

def look(_):
    return {look}

if __name__ == "__main__":
    {main}
    with multiprocessing.Pool(1) as pool:
        print(pool.map(look, [0]) == [look(0)])
"""


def run(project, top="", main="pass", look="kit.draw()"):
    project.write("site-packages/kit.py", KIT)
    return project.run(PROGRAM.format(top=top, main=main, look=look))


@pytest.mark.parametrize(
    "top",
    [
        "kit.tune(7)",
        "from kit import tune\nfor seed in (1, 2, 3):\n    tune(seed)\nseed = None",
        "def inner(n):\n    kit.tune(n)\ndef outer():\n    inner(9)\nouter()",
        "class App:\n    def __init__(self):\n        kit.tune(4)\napp = App()",
    ],
)
def test_setting_at_the_top_level_is_repeated(project, top):
    result = run(project, top)
    assert (result.out, result.err) == ("True\n", "")


def test_repeated_function_changes_nothing_of_the_programs_twice(project):
    top = "calls = []\ndef set_up():\n    calls.append(1)\n    kit.tune(7)\nset_up()"
    result = run(project, top, look="kit.draw(), calls")
    assert (result.out, result.err) == ("True\n", "")


def test_repeated_function_that_would_write_is_stopped(project):
    top = (
        "def set_up():\n    print(1, file=open('log', 'a'), flush=True)\n    kit.tune(7)\nset_up()"
    )
    result = run(project, top)
    assert "kit.tune may have changed a setting" in result.err
    assert (project.folder / "log").read_text() == "1\n"


@pytest.mark.parametrize(
    ("top", "main"), [("", "kit.tune(7)"), ("def set_up():\n    kit.tune(7)", "set_up()")]
)
def test_setting_under_the_guard_is_named_with_its_line(project, top, main):
    result = run(project, top, main)
    lines = (project.folder / "main.py").read_text().splitlines()
    line = 1 + next(number for number, text in enumerate(lines) if "kit.tune" in text)
    assert "kit.tune may have changed a setting" in result.err
    assert f"main.py:{line}, and compiled code" in result.err


@pytest.mark.parametrize(
    ("top", "main"),
    [
        ("def never_called():\n    kit.tune(7)", "pass"),
        ("", "kit.save('result')"),
        ("", "import spawnsafe; spawnsafe.register_adapter('kit', int, id); kit.tune(7)"),
        ("", "import spawnsafe; spawnsafe.exclude('kit.tune'); kit.tune(7)"),
        ("block = kit.Block(3)", "print(end='' * block.total())"),
    ],
)
def test_right_program_is_quiet(project, top, main):
    result = run(project, top, main, look="block.total()" if "block" in top else "1")
    assert (result.out, result.err) == ("True\n", "")


@pytest.mark.parametrize(
    "top",
    [
        "block = kit.Block()\nadded = block.add(5)",
        "numbers = itertools.count()\nnext(numbers)\nblock = kit.Block(next(numbers))",
        "rng = random.Random(1)\nx = rng.gauss(0, 1)\ndef make():\n"
        "    return kit.Block(int(rng.gauss(0, 1e6)))\nblock = make()",
        "rng = random.Random(1)\nrows = list(range(99))\nrng.shuffle(rows)\n"
        "block = kit.Block(rows[0] + int(rng.gauss(0, 1e6)))",
        "block = kit.Forgetful()\nblock.add(5)",
        "block = kit.Numbered()",
        "block = kit.Decorated()",
    ],
)
def test_value_of_the_top_level_has_its_contents(project, top):
    assert run(project, top, look="block.total()").out == "True\n"


def test_value_from_numpys_own_generator_is_right_or_named(project):
    require("numpy")
    top = "import numpy as np\n{}\nblock = kit.Block(int(np.random.normal() * 1e9))"
    seeded = run(project, top.format("np.random.seed(3)"), look="block.total()")
    assert seeded.out == "True\n"
    assert "no seed" in run(project, top.format(""), look="block.total()").err


def test_structure_with_pointers_goes_by_its_own_hooks(project):
    result = run(project, main="record = kit.Record(b'name')", look="record.name")
    assert (result.out, result.err) == ("True\n", "")


def test_object_that_its_hooks_empty_is_named(project):
    result = run(project, main="block = kit.Forgetful(); block.add(5)", look="block.total()")
    assert "block is made again in each worker" in result.err
    assert "hooks drop a handle" in result.err


def test_cached_result_that_the_parent_has_changed_is_made_again_or_named(project):
    cached = "import functools\n@functools.cache\ndef block(name):\n    return kit.Block()\n"
    at_top = run(project, cached + "block('a').add(5)", look="block('a').total()")
    assert (at_top.out, at_top.err) == ("True\n", "")
    in_main = run(project, cached, "block('a').add(5)", look="block('a').total()")
    assert "A result in its cache cannot be carried" in in_main.err
    only_read = run(project, cached, "first = block('a').total()", look="block('a').total()")
    assert (only_read.out, only_read.err) == ("True\n", "")

"""Which top-level statements a worker runs again, in order to make `digest`."""

import pytest

from spawnsafe._snapshot.program import Program
from spawnsafe._snapshot.rerun_statements import Statements

MAKE = "digest = hashlib.md5()  # again\n"

# The lines that must be chosen are marked.
PROGRAMS = {
    "not_other_effects": f"{MAKE}print(end='')",
    "calls_on_it": f"{MAKE}digest.update(b'a')  # again",
    "not_a_reading_call": f"{MAKE}text = digest.hexdigest()",
    "not_a_carried_input": "SALT = b'a'\ndigest = hashlib.md5(SALT)  # again",
    "an_input_that_is_rebound": (
        "salt = b'a'  # again\ndigest = hashlib.md5(salt)  # again\nsalt = b'b'  # again"
    ),
    "part_of_a_loop": f"{MAKE}for n in (b'a', b'b'):\n    str(1)\n    digest.update(n)  # again",
    "a_function_that_binds_it": (
        "def make():\n    global digest\n    digest = hashlib.md5()\nmake()  # again"
    ),
    "not_a_holder": f"{MAKE}held = []\nheld.append(digest)",
    "not_under_the_guard": f"{MAKE}if __name__ == '__main__':\n    digest.update(b'a')",
    "nothing_for_a_constant": "digest = None",
}


def plan(load_module, source):
    module = load_module(f"import hashlib\n{source}")
    program = Program()
    program.left_behind.add(id(module.digest))
    return Statements(program, "job", {"digest"})


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=list(PROGRAMS))
def test_chosen_lines(load_module, source):
    marked = [number for number, line in enumerate(source.splitlines(), 2) if "# again" in line]
    assert plan(load_module, source).lines == marked


def test_a_change_by_other_code_is_named(load_module):
    source = f"{MAKE}def feed():\n    digest.update(b'a')\nfeed()"
    assert "job.py:4 may have changed" in plan(load_module, source).why_outdated("digest")


def test_a_function_that_the_parent_never_calls_gives_no_doubt(load_module):
    source = f"{MAKE}def feed():\n    digest.update(b'a')"
    assert plan(load_module, source).why_outdated("digest") is None


def test_unseeded_numbers_give_a_doubt(load_module):
    source = "import random\ndigest = hashlib.md5(random.randbytes(4))"
    assert "no seed" in plan(load_module, source).why_outdated("digest")

"""Which of the user's globals stay behind, for a worker whose target is `work`."""

import pytest

from spawnsafe._pickling.pickler import Classifier
from spawnsafe._snapshot import worker_options
from spawnsafe._snapshot.program import Program
from spawnsafe._snapshot.pruning import Pruner

TOP = (
    "import sys\nSMALL = [1]\ndef fill():\n    global BIG\n    BIG = list(range(50_000))\nfill()\n"
)

REACHING = {
    "by_name": "def work(): return BIG",
    "through_a_call": "def helper(): return BIG\ndef work(): return helper()",
    "through_a_method": "class Box:\n    def get(self): return BIG\nbox = Box()\ndef work(): box",
    "through_a_default": "def helper(): return BIG\ndef work(step=helper): return step()",
    "through_a_table": "STEPS = {'a': lambda: BIG}\ndef work(): return STEPS",
    "through_a_string": "QUERY = 'len(BIG) > 1'\ndef work(): return QUERY",
    "by_a_computed_name": "def work(name): return globals()[name]",
    "through_sys_modules": "def work(name): return getattr(sys.modules[__name__], name)",
}


def pruned(module, *, fixed_code):
    program = Program()
    pruner = Pruner(program, Classifier(), [module.work], fixed_code)
    values = {k: v for k, v in program.globals["job"].items() if not k.startswith("__")}
    return {name for name, value in values.items() if pruner.obstacle("job", name, value)}


@pytest.mark.parametrize("source", REACHING.values(), ids=list(REACHING))
def test_a_large_global_travels_if_worker_code_reaches_it(load_module, source):
    assert pruned(load_module(TOP + source), fixed_code=True) == set()


def test_only_a_large_global_stays_behind_if_none_is_named(load_module):
    assert pruned(load_module(TOP + "def work(): pass"), fixed_code=True) == {"BIG"}


def test_a_pool_gets_what_a_later_task_may_name(load_module):
    module = load_module(TOP + "def work(): pass\ndef task(): return BIG\ndel fill")
    assert pruned(module, fixed_code=True) == {"BIG"}
    assert pruned(module, fixed_code=False) == set()


def test_an_end_of_a_socket_stays_behind_unless_it_is_named(load_module):
    module = load_module("import socket\nours, theirs = socket.socketpair()\ndef work(): theirs")
    with module.ours, module.theirs:
        assert pruned(module, fixed_code=True) == {"ours"}


def test_a_kept_global_leads_on_as_any_other_does(load_module, monkeypatch):
    monkeypatch.setitem(worker_options.overrides, ("job", "QUERY"), True)
    assert pruned(load_module(TOP + REACHING["through_a_string"]), fixed_code=True) == set()

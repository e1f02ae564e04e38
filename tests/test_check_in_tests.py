"""`pytest --spawnsafe`, and `assert_spawn_safe`."""

import importlib.metadata
import re

import pytest
from harness import require

SUITE = """
import multiprocessing, pytest, store
store.TABLE["at import"] = 1
def read(key):
    return store.TABLE.get(key)
def run(function, *args):
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function, args)
@pytest.fixture
def child():
    process = multiprocessing.Process(target=lambda: None)
    process.start(), process.join()

def test_clean():
    assert run(read, "at import") == 1
def test_patched(monkeypatch):
    monkeypatch.setitem(store.TABLE, "patched", 2)
    assert run(read, "patched") == 2
def test_clean_again():
    assert run(read, "patched") is None
@pytest.mark.parametrize("n", [1, 2])
def test_closure(n):
    def target(): return n
    process = multiprocessing.Process(target=target)
    process.start(), process.join()
def test_fixture(child):
    pass
def test_silenced():
    assert run(lambda: 1) == 1  # spawnsafe: ignore
"""
# A checkout that is only on the path has no entry point.
IS_REGISTERED = bool(importlib.metadata.entry_points(group="pytest11", name="spawnsafe"))
PYTEST = ["-m", "pytest", "-q", *["-p", "spawnsafe._cli.pytest_plugin"] * (not IS_REGISTERED)]


@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_the_test_that_caused_a_finding_fails(project, options):
    project.write("store.py", "TABLE = {}")
    project.write("test_suite.py", SUITE)
    result = project.python(*PYTEST, "--spawnsafe", *options)
    failed = re.findall(r"^FAILED test_suite.py::(\S+)", result.out, re.MULTILINE)
    assert failed == ["test_patched", "test_closure[1]", "test_closure[2]", "test_fixture"], (
        result.out
    )
    assert "4 failed, 3 passed" in result.out
    assert "test_suite.py:16: SS203 Worker code uses store.TABLE['patched']" in result.out


def test_the_plugin_does_nothing_unless_asked(project):
    text = """
    import multiprocessing.process, sys
    def test_untouched():
        ours = {name for name in sys.modules if name.startswith("spawnsafe.")}
        assert ours == {"spawnsafe._errors", "spawnsafe._cli", "spawnsafe._cli.pytest_plugin"}
        assert not hasattr(multiprocessing.process.BaseProcess.start, "__wrapped__")
    """
    project.write("test_suite.py", text)
    result = project.python(*PYTEST)
    assert result.status == 0, result.out


ASSERTING = """
import multiprocessing, os, threading, time
from spawnsafe.testing import assert_spawn_safe
class Data:
    def __init__(self, **held): vars(self).update(held)
class Loading(Data):
    def __setstate__(self, state): eval(state["code"])
def attempt(data, **options):
    try:
        return assert_spawn_safe(data, **options)
    except AssertionError as error:
        print(" ".join(str(error).split()))
if __name__ == "__main__":
    class Guarded: pass
    queue = multiprocessing.Queue()
    copy = attempt(Data(rows=[1], queue=queue))
    print(copy.rows, copy.queue is queue)
    attempt(Data(step=lambda: 1, lock=threading.Lock(), kind=Guarded))
    attempt(Loading(code="1 / 0"))
    attempt(Loading(code="os._exit(7)"))
    attempt(Loading(code="time.sleep(200)"), timeout=0.5)
    print(multiprocessing.active_children())
"""


@pytest.mark.parametrize("is_installed", [False, True], ids=["plain", "under run"])
def test_assert_spawn_safe(project, is_installed):
    lines = (project.run if is_installed else project.script)(ASSERTING).lines
    assert (lines[0], lines[5]) == ("[1] True", "[]")
    for part in ("SS101 data.step", "SS105 data.lock", "SS106 data.kind", "main.py:17"):
        assert part in lines[1]
    assert "In the child, it raised" in lines[2] and "ZeroDivisionError" in lines[2]
    assert "exit code 7" in lines[3]
    assert "after 0.5 seconds" in lines[4]


def test_assert_spawn_safe_leaves_a_model_as_it_is(project):
    require("torch")
    text = """
    from spawnsafe.testing import assert_spawn_safe
    if __name__ == "__main__":
        import torch
        model = torch.nn.Linear(2, 2)
        copy = assert_spawn_safe(model)
        print(copy is model, torch.equal(copy.weight, model.weight), model.weight.is_shared())
    """
    assert project.script(text).lines == ["False True False"]

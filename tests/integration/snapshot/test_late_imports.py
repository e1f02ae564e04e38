"""A worker imports a framework only if it comes to need it, and its results are the same anyway.

A small package named `accelerate` stands for the frameworks, which take seconds to import.
Some names are spelt backwards, so that no string gives away which function will be called.
"""

import pytest
from harness import programs_beside, under

read_program = programs_beside(__file__)

PROGRAM = """
import multiprocessing as mp, pickle, sys
import accelerate
import accelerate.parts
from accelerate import Base, unit

SIZES = [1]
accelerate.LEVEL = 3
accelerate.log.setLevel(40)

class Model(Base):
    sizes = SIZES
    def __call__(self, number):
        return number * unit + accelerate.LEVEL + accelerate.parts.TEN

def evaluate(number):
    return Model()(number)

def indirectly(number):
    return evaluate(number)

def plain(number):
    SIZES.append(number)
    return number + 1

def make():
    class Local(Base):
        pass
    return Local

Local = make()

def main(pool):
"""
END = """
with mp.Pool(1) as pool:
    main(pool)
"""
HAS = "print(pool.apply(kit.has, ['accelerate']))"


@pytest.fixture
def run(project):
    project.write("site-packages/accelerate/__init__.py", read_program("program_init"))
    project.write("site-packages/accelerate/parts.py", "TEN = 10")
    project.write("site-packages/kit.py", read_program("program_kit"))

    def run(*statements, method="spawn", end=END):
        text = f"import kit{PROGRAM}" + "".join(f"    {line}\n" for line in statements) + end
        env = {"PYTHONPATH": str(project.folder / "site-packages")}
        return project.run(text, method, env=env).lines

    return run


def test_worker_that_needs_no_framework_has_none(run, method):
    lines = run("print(pool.map(plain, [1]), pool.apply(lambda: plain(2)))", HAS, method=method)
    assert lines == ["[2] 3", "False"]


def test_likely_task_has_its_framework_from_the_start(run):
    assert run(HAS, "print(pool.map(indirectly, [1]))") == ["True", "[15]"]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pool.map(Model(), [1])", "[15]"),
        ("pool.apply(kit.call, ['yltceridni', 1])", "15"),
        ("pool.apply(pickle.loads, [pickle.dumps(Model())]).sizes", "[1]"),
        ("type(pool.apply(max, [[Local()]])) is Local", "True"),
        ("pool.apply(kit.level, ['accelerate'])", "3"),
        ("pool.apply(kit.names)", "['evaluate']"),
        ("pool.apply(later())", "(15, 40)"),
        ("pool.apply(computed())", "15"),
    ],
)
def test_unforeseen_need_is_met(run, method, statement, expected):
    end = read_program("unforeseen_need_met")
    assert run(HAS, f"print({statement})", method=method, end=end + END) == ["False", expected]


def test_late_objects_are_those_of_the_start_and_share_with_early_ones(run):
    statements = [
        "Model.tag = 1",
        "pool.map(plain, [5])",
        HAS,
        "print(pool.apply(kit.call, ['kool']))",
    ]
    end = "def look():\n    return Model.sizes, hasattr(Model, 'tag')\n" + END
    assert run(*statements, end=end) == ["False", "([1, 5], False)"]


def test_annotation_that_a_library_evaluates_finds_its_names(run):
    end = "def hinted(model: 'Model'):\n    pass\n" + END
    statement = "print(pool.apply(kit.hints, ['detnih']))"
    assert run(HAS, statement, end=end) == ["False", "{'model': <class '__main__.Model'>}"]


def test_workers_own_worker_gets_everything(run):
    end = read_program("workers_own_worker_gets")
    assert run("pass", end=end) == ["15"]


def test_framework_that_was_asked_for_is_not_deferred_again(run):
    assert run(HAS, "pool.map(Model(), [1])", end=END * 2) == ["False", "True"]


@pytest.mark.parametrize(
    ("order", "effect", "use", "expected"),
    [
        ("registry, accelerate", "registry.Inf = 9", "other_name.Inf", "9 True"),
        ("accelerate, registry", "registry.Inf = 9", "registry.Inf", "9 True"),
        ("registry, accelerate", "registry.set_up()", "registry.names", "['set up'] True"),
        ("registry, accelerate", "registry.names.append(Own)", "len(registry.names)", "1 True"),
        ("registry, accelerate", "registry.Inf = 9", "registry.names", "[] False"),
        ("registry, accelerate", "registry.range = 9", "len(range(2))", "2 False"),
    ],
)
def test_code_that_would_notice_an_imports_effect_has_the_framework(
    project, order, effect, use, expected
):
    project.write("site-packages/accelerate.py", f"import registry\nclass Own: pass\n{effect}")
    project.write("site-packages/registry.py", read_program("registry"))
    project.write("site-packages/kit.py", read_program("program_kit"))
    text = read_program("notices_effect", order=order, use=use)
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    assert project.run(text, env=env).lines == [expected]


@pytest.mark.parametrize("first", ["timm", "accelerate"])
def test_late_import_does_not_find_its_own_effect_on_another_framework(project, method, first):
    project.write("site-packages/accelerate.py", "import timm; timm.set_up(); LEVEL = 0")
    project.write("site-packages/timm.py", read_program("registry"))
    project.write("site-packages/kit.py", read_program("program_kit"))
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    text = f"import {first}\n" + read_program("effect_of_late_import")
    result = project.run(text, method, env=env)
    assert result.lines == ["True False", "(True, ['set up'])"]


@pytest.mark.slow
def test_worker_can_import_dynamo_after_its_parent_has(project):
    pytest.importorskip("torch")
    assert project.run(read_program("real_optimizer_after_dynamo")).lines == ["stepped"]


@pytest.mark.slow
def test_real_torch_stays_out_until_a_task_needs_it(project):
    pytest.importorskip("torch")
    result = project.run(read_program("real_torch_stays_out"))
    assert result.lines == ["_LazyModule", "True"]


def test_a_method_that_a_library_generates_is_no_patch_of_the_programs(project):
    """SciPy makes such methods. If they counted as patches, no import would be left for later."""
    library = """
    namespace = {"__name__": "namedtuple_Result"}
    exec("def __init__(self): pass", namespace)
    Result = type("Result", (), {"__init__": namespace["__init__"], "__module__": __name__})
    """
    project.write("site-packages/stats.py", library)
    project.write("main.py", "import multiprocessing, stats\nmultiprocessing.Pool(1).apply(int)")
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    shown = project.python(*under("spawn"), "--verbose", "main.py", env=env).err
    assert "imported by workers: the standard library, stats" in shown
    assert "carried of stats" not in shown


def test_library_that_holds_a_function_which_the_fresh_import_wraps_is_not_patched(project, run):
    project.write("site-packages/progress.py", "from os import stat")
    assert run(HAS, end=f"import progress{END}") == ["False"]

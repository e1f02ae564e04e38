"""Each program in examples/ runs as its first line says."""

import ctypes

import pytest
from checking import stock
from harness import ROOT, WINDOWS, programs_beside, require, under

read_program = programs_beside(__file__)

EXAMPLES = ROOT / "examples"


def test_closure_pool(project, method):
    (line,) = project.python(*under(method), EXAMPLES / "closure_pool.py").lines
    assert line == "3 lines: [('spawn', 3), ('fork', 2), ('pool', 1)]"


def test_local_function_fails_under_stock_spawn_and_works_under_run(project):
    project.write("main.py", (EXAMPLES / "local_function.py").read_text(encoding="utf-8"))
    assert "local object" in stock(project, "spawn").err
    assert project.python(*under("spawn"), "main.py").lines == ["hello, world"]


def first_program_of(page, example):
    text = (ROOT / page).read_text(encoding="utf-8").split("```python\n")[1].split("```")[0]
    assert text in (EXAMPLES / example).read_text(encoding="utf-8")
    return text


@pytest.mark.slow
def test_readmes_program_fails_under_stock_spawn_and_works_under_run(project):
    require("torch")
    project.write("main.py", first_program_of("README.md", "lambda_loader.py"))
    assert "Can't pickle <function <lambda>" in stock(project, "spawn").err
    assert project.python(*under("spawn"), "main.py").lines == ["[30, 120]"]


@pytest.mark.slow
def test_tutorials_second_epoch_has_the_parents_change(project):
    require("torch")
    first_program_of("docs/tutorial.md", "two_epochs.py")
    *epochs, _ = project.python(*under("spawn"), EXAMPLES / "two_epochs.py").lines
    assert [line.partition(",")[0] for line in epochs] == [
        "epoch 1: mean {1.0}",
        "epoch 2: mean {2.0}",
    ]


@pytest.mark.slow
def test_loader_pipeline(project):
    require("torch")
    result = project.python(*under("spawn"), EXAMPLES / "loader_pipeline.py")
    assert result.lines == ["[[-0.25, -0.25], [0.25, 0.5]]"]


@pytest.mark.slow
def test_lambda_collate(project):
    require("torch")
    result = project.python(EXAMPLES / "lambda_collate.py")
    assert result.lines == ["[[[0, -1, -1], [0, 1, 2]], [[0, 1], [0, -1]]]"]


@pytest.mark.slow
def test_two_ranks(project):
    require("torch")
    if WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
        pytest.skip("gloo's collectives hang under Wine")
    result = project.python(*under(None), EXAMPLES / "two_ranks.py")
    assert (result.status, result.out.splitlines()[-1:]) == (0, ["slope 3.000"]), result.err


RUN_NOTEBOOK = read_program("run_notebook")


@pytest.mark.slow
@pytest.mark.parametrize("prefix", [[], under("spawn")], ids=["plain", "never_forking"])
def test_notebook(project, prefix):
    require("nbclient", "ipykernel")
    project.write("main.py", RUN_NOTEBOOK)
    env = {"IPYTHONDIR": str(project.folder)}
    result = project.python(*prefix, "main.py", EXAMPLES / "notebook.ipynb", env=env)
    assert result.status == 0, result.err
    assert "".join(result.out.split()) == (
        "correctinghillcorrectingbay"
        "[Reading(place='hill',degrees=4.5),Reading(place='bay',degrees=11.5)][3.0,10.0]"
    )

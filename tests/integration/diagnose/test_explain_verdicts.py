"""For the first start of each parity program, `explain` gives the verdicts of real starts."""

import json

import pytest
from harness import programs_beside
from parity_cases import CASES, prepare

JUDGE = programs_beside(__file__)("judge")
# Stock spawn fails in these, and `explain` does not say so. docs/explain.md has its limits.
UNSEEN = {
    "core/explicit_fork_context": "its queue would come from the spawn context",
    "core/script_deleted_during_run": "the script is at fault, not the object",
    "library/library_classes_patched": "it has mocked open(), which stock spawn uses",
    "library/standard_library_settings": "it has mocked os.getcwd(), which stock spawn uses",
    "ml/thousands_of_small_tensors": "they need more descriptors than the limit",
    "second_run/hook_that_needs_a_librarys_registry": "a __setstate__ raises",
}
JUDGED = [case for case in CASES if case not in UNSEEN]


def tier(case):
    return pytest.mark.variation if case.startswith("handles/") else pytest.mark.exhaustive


@pytest.mark.parametrize("case", [pytest.param(case, marks=tier(case)) for case in JUDGED])
def test_verdicts(project, case):
    prepare(project, case)
    folder = project.write("judge/sitecustomize.py", JUDGE).parent
    file = folder / "verdicts.json"
    result = project.python("main.py", env={"PYTHONPATH": str(folder), "VERDICTS": str(file)})
    if not file.exists() and "judge" not in result.err:
        pytest.skip("this process starts no worker with multiprocessing")
    assert file.exists(), result.err
    verdicts = json.loads(file.read_text())
    # Stock spawn also fails if the program has no main guard, which is no fault of the object's.
    if "bootstrapping phase" not in result.err:
        assert bool(verdicts["says pickle"]) == verdicts["stock fails"], (verdicts, result.err)
    assert verdicts["reached"] <= bool(verdicts["says spawnsafe"]) <= verdicts["anywhere"], verdicts

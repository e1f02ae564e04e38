"""An error, an exit or a segfault at any stage of a task fails that task, and never hangs."""

import json

import pytest
from harness import ROOT, WINDOWS, ends

PROGRAM = (ROOT / "tests/support/stages.py").read_text(encoding="utf-8")
CRASH = "an access violation (exit code 0xC0000005)" if WINDOWS else "SIGSEGV (signal 11)"
DOING = {"load task": "loaded this task", "run": "ran this task", "send result": "pickled this"}
NOT_LOADED = {
    f"load {what} {fault}": ("NotCarriedError", f"A {what} could not be loaded", raised)
    for what in ("task", "result")
    for fault, raised in (("error", "ValueError: struck"), ("exit", "SystemExit: 7"))
}
BOTH = {
    **NOT_LOADED,
    "send task error": ("ValueError", "struck"),
    "send task exit": ("NotCarriedError", "Pickling it raised SystemExit: 7"),
    "run error": ("ValueError", "struck"),
}
POOL = {
    **BOTH,
    "send result error": ("MaybeEncodingError", "struck"),
    "run exit": ("WorkerLostError", "code 7 while it ran"),
    "send result exit": ("WorkerLostError", "code 7 while it pickled"),
    **{f"{s} hard exit": ("WorkerLostError", f"code 7 while it {d}") for s, d in DOING.items()},
    **{f"{s} segfault": ("WorkerLostError", f"{CRASH} while it {d}") for s, d in DOING.items()},
}
EXECUTOR = {
    **BOTH,
    "send result error": ("ValueError", "struck"),
    "run exit": ("SystemExit", "7"),
    "send result exit": ("SystemExit", "7"),
    **{f"{stage} hard exit": ("BrokenProcessPool", "exited with code 7") for stage in DOING},
    **{f"{stage} segfault": ("BrokenProcessPool", CRASH) for stage in DOING},
}


@pytest.mark.parametrize(("kind", "expected"), [("pool", POOL), ("executor", EXECUTOR)])
def test_each_fault_at_each_stage(project, way, kind, expected):
    found = json.loads(*project.by(way, PROGRAM, kind).lines)
    assert found.keys() == expected.keys()
    for case, (before, failure, after) in found.items():
        name, *parts = expected[case]
        assert failure.startswith(f"{name}: "), case
        assert [part for part in parts if part not in failure] == [], failure
        assert before == 1
        assert parts[0] in after if name == "BrokenProcessPool" else after == 2
    runs = (project.folder / "runs").read_text().splitlines()
    assert sorted(runs) == sorted(case for case in expected if " task " not in case)


@pytest.mark.parametrize("kind", ["pool", "executor"])
@pytest.mark.parametrize("stage", ["send task", "load result"])
@pytest.mark.parametrize("fault", ["hard exit", "segfault"])
def test_fatal_fault_in_the_parent_leaves_no_worker(project, kind, stage, fault):
    result = project.by("spawn", PROGRAM, kind, stage, fault)
    assert result.status == (7 if fault == "hard exit" else 0xC0000005 if WINDOWS else -11)
    assert ends(int(result.out))
    assert "Traceback" not in result.err

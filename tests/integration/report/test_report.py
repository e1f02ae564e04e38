"""`run --report` and `--trace`. Programs sleep, so that a busy machine cannot change a verdict."""

import json
import re

import pytest
from harness import RUN, WAYS, programs_beside, require, under

from spawnsafe._report import verdicts
from spawnsafe._report.verdicts import Figures, Machine

read_program = programs_beside(__file__)

POOLS = """
import multiprocessing, time
from concurrent.futures import ProcessPoolExecutor
if __name__ == "__main__":
"""
LIMITS = {
    "The workers are the limit": "with multiprocessing.Pool(1) as p: p.map(time.sleep, [.5] * 12)",
    "The consumer is the limit": (
        "with ProcessPoolExecutor(2) as e: [time.sleep(.2) for _ in e.map(abs, range(15))]"
    ),
    "Start-up outweighs the work": (
        "for _ in range(4):\n        with multiprocessing.Pool(1) as p: p.apply(int)"
    ),
}


def report(project, text, *options, method="spawn", **more):
    project.write("main.py", text)
    result = project.python(*under(method), "--report", *options, "main.py", **more)
    assert result.status == 0, result.err
    return result.err


def verdict_in(text):
    return " ".join(text.rpartition("Verdict: ")[2].split())


@pytest.mark.variation
@pytest.mark.parametrize("expected", LIMITS)
def test_verdict_on_a_pool(project, expected):
    text = report(project, f"{POOLS}    {LIMITS[expected]}")
    assert verdict_in(text).startswith(expected), text


def test_what_the_program_waits_for_later_is_not_put_down_to_a_pool(project):
    text = read_program("what_program_waits_later")
    assert "1 worker, 1 pool" in report(project, text)


def test_what_was_sent_and_what_stayed(project, method):
    text = read_program("what_was_sent_what")
    shown = " ".join(report(project, text, method=method).split())
    assert "Pool at main.py:6: 2 workers, 1 pool, 4 tasks" in shown
    assert "a snapshot of 3.0 MB heaviest table (3.0 MB)" in shown
    assert "left behind unused (5.0 MB)" in shown
    assert re.search(r"memory [\d.]+ MB (private and [\d.]+ .B shared|resident)", shown), shown


@pytest.mark.slow
def test_loaders_with_and_without_workers(project):
    require("torch")
    text = read_program("loaders_without_workers")
    shown = " ".join(report(project, text, "--trace", "trace.json").split())
    assert re.search(r"main.py:5: 0 workers, 1 epoch, 8 batches in \S+ s waiting (9.|100)%", shown)
    assert "DataLoader at main.py:6: 1 worker, 2 epochs, 4 batches" in shown
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    batches = [event["dur"] for event in events if event["name"] == "batch"]
    assert len(batches) == 4 and min(batches) >= 390_000


def test_a_trace_has_each_task_and_prints_nothing(project, way):
    text = "import time\nif __name__ == '__main__':\n"
    text += "    with context.Pool(2) as p: p.map(time.sleep, [.02] * 6, 1)"
    prefix, first = WAYS[way]
    project.write("main.py", first + text)
    assert project.python(*(prefix or RUN), "--trace", "t.json", "main.py").lines == []
    events = json.loads((project.folder / "t.json").read_text())["traceEvents"]
    tasks = [event for event in events if event.get("cat") == "task"]
    assert len(tasks) == 6
    assert all(task["ph"] == "X" and task["ts"] > 0 and task["dur"] > 15_000 for task in tasks)
    assert "Pool at main.py:4" in [event["args"]["name"] for event in events if "args" in event]


def test_a_trace_names_each_task_by_its_function(project):
    text = """\
    from functools import partial
    with multiprocessing.Pool(1) as p: p.apply(int); p.map(abs, [1]); p.starmap(max, [(1, 2)])
    with ProcessPoolExecutor(1) as e: e.submit(str); list(e.map(partial(min, 1), [2]))
"""
    report(project, POOLS + text, "--trace", "t.json")
    events = json.loads((project.folder / "t.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "task"]
    assert names == ["int", "abs", "max", "str", "min"]


@pytest.mark.parametrize("path", ["missing/t.json", ".", "main.py"])
def test_a_trace_that_cannot_be_written_is_refused_before_the_run(project, path):
    project.write("main.py", "print('ran')")
    result = project.python(*RUN, "--trace", path, "main.py")
    assert (result.status, result.out) == (2, "")
    assert "--trace" in result.err.splitlines()[-1]


def test_a_narrow_plain_terminal_and_a_failing_program(project):
    name = "[bold]\u4e16.py"
    project.write(name, f"{POOLS}    multiprocessing.Pool(1).apply(int); raise SystemExit(3)")
    env = {"FORCE_COLOR": "1", "NO_COLOR": "1", "PYTHONIOENCODING": "cp1252", "COLUMNS": "36"}
    result = project.python(*RUN, "--report", name, env=env)
    assert result.status == 3
    assert "[bold]\\u4e16.py:4" in result.err
    assert "\x1b" not in result.err
    assert max(len(line.replace("\\u4e16", "..")) for line in result.err.splitlines()) <= 36


def test_a_rank_reports_its_own_pools(project, method):
    text = read_program("rank_reports_own_pools")
    shown = report(project, text, method=method)
    assert re.match(r"spawnsafe report of process \d+\n\nPool at main.py:3", shown), shown


@pytest.mark.variation
def test_without_the_flag_nothing_measures_but_a_very_heavy_global_is_named_once(project):
    text = read_program("without_flag_nothing_measures")
    result = project.run(text)
    assert (result.status, result.out) == (0, "[]\n")
    (line,) = result.err.splitlines()
    assert re.search(r"embeddings is about 510 MB.* look_up names it, at \S*main.py:4", line)


def figures(**changes):
    """A loader that waits for two workers which compute all the time."""
    usual = {"kind": "loader", "label": "", "workers": 2, "rounds": 1, "starts": 1, "tasks": 100}
    usual |= {"elapsed": 10, "waited": 8, "start_up": 0, "work": 20, "cpu": 20}
    return Figures(**{**usual, "memory": (10**9, 0), "manifest": None, **changes})


@pytest.mark.parametrize(
    ("one", "cores", "gigabytes", "advice"),
    [
        (figures(), 64, 99, "Try num_workers=10:"),
        (figures(), 4, 99, "Try num_workers=4:"),
        (figures(), 64, 4, "Try num_workers=5: this machine has 64 cores, and memory for 5"),
        (figures(), 64, 1, "no memory for another"),
        (figures(), 2, 99, "more will not help: make their work cheaper"),
        (figures(cpu=1), 2, 99, "so try num_workers=4."),
        (figures(work=2), 64, 99, "the workers are idle 90%"),
        (figures(start_up=7, starts=9, work=7.5), 64, 99, "Set persistent_workers=True."),
        (figures(workers=0, work=8, memory=None), 64, 99, "Try num_workers=4:"),
        (figures(workers=0, work=0.1, waited=0.1), 64, 99, "More workers will not help"),
    ],
)
def test_advice_stays_within_the_machine(one, cores, gigabytes, advice):
    assert advice in verdicts.verdict_on(one, Machine(cores, gigabytes * 10**9))


def test_a_persistent_loader_is_not_told_to_be_one():
    one = figures(start_up=7, starts=9, work=7.5, is_persistent=True)
    assert verdicts.verdict_on(one, Machine(2, 10**9)).endswith("Make the loader once and keep it.")

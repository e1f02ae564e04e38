"""Following a piece of `--report`'s advice removes the cost that it names. Counts show that."""

import json
import re

import pytest
from harness import programs_beside, under

read_program = programs_beside(__file__)

pytestmark = pytest.mark.variation


def report(project, call):
    project.write("main.py", read_program("pool", call=call))
    result = project.python(*under("spawn"), "--report", "--trace", "trace.json", "main.py")
    assert result.status == 0, result.err
    return " ".join(result.err.split())


def test_send_indexes(project):
    shown = report(project, "sending(False)")
    assert "Sending is the limit: each task and its result come to 30.0 MB" in shown
    assert re.search(r"tasks \d+ bytes each", report(project, "sending(True)"))
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event.get("cat") == "task"} == {"size_at"}


def test_chunksize(project):
    (size,) = re.findall(r"chunksize=(\d+)", report(project, "tiny_tasks(None)"))
    assert "too small" not in report(project, f"tiny_tasks({size})")


def test_more_workers(project):
    (count,) = re.findall(r"ry processes=(\d+)", report(project, "few_workers(None)"))
    assert int(count) > 1
    assert f"{count} workers, 1 pool, 12 tasks" in report(project, f"few_workers({count})")


def test_one_pool(project):
    shown = report(project, "many_pools(False)")
    assert "make one pool and keep it" in shown
    assert re.search(r"for the first, then \S+ s each for 7", shown)
    assert "make one pool" not in report(project, "many_pools(True)")

"""The benchmarks run, and their workloads get right answers. Nothing here judges a time."""

import json
import re
import runpy

import pytest
from harness import ROOT, require

RUN = ROOT / "benchmarks" / "run.py"


@pytest.mark.slow
def test_table_has_a_figure_for_each_peer(project):
    pytest.importorskip("numpy")
    options = ["--runs", "1", "--scale", "0.002", "--no-memory", "--peers", "spawnsafe", "spawn"]
    head, _, *rows = project.python(RUN, "large_array", "instances", *options).lines
    assert head == "| Workload | spawnsafe | spawn |"
    labels = [re.fullmatch(r"\| (.+?)( \| [\d.]+ s){2} \|", row)[1] for row in rows]
    assert labels == ["`large_array`: all have read", "`instances`: all have walked"]


@pytest.mark.slow
def test_snapshot_benchmark_can_call_the_private_function_that_it_times(project):
    require("torch", "pandas")
    program = runpy.run_path(str(RUN.with_name("snapshot.py")))["PROGRAM"]
    (times,) = project.run(program.replace(", transformers", "")).lines
    imports, comparison, *snapshots = json.loads(times)
    assert min(imports, comparison, *snapshots) > 0
    assert len(snapshots) == 8


def test_unknown_workload_is_refused(project):
    result = project.python(RUN, "nothing")
    assert result.status == 2
    assert "there is no workload 'nothing'" in result.err

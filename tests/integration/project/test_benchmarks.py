"""The benchmarks run, and their workloads get right answers. Nothing here judges a time."""

import re

import pytest
from harness import ROOT

RUN = ROOT / "benchmarks" / "run.py"


@pytest.mark.slow
def test_table_has_a_figure_for_each_peer(project):
    pytest.importorskip("numpy")
    options = ["--runs", "1", "--scale", "0.002", "--no-memory", "--peers", "spawnsafe", "spawn"]
    head, _, *rows = project.python(RUN, "large_array", "instances", *options).lines
    assert head == "| Workload | spawnsafe | spawn |"
    labels = [re.fullmatch(r"\| (.+?)( \| [\d.]+ s){2} \|", row)[1] for row in rows]
    assert labels == ["`large_array`: all have read", "`instances`: all have walked"]


def test_unknown_workload_is_refused(project):
    result = project.python(RUN, "nothing")
    assert result.status == 2
    assert "there is no workload 'nothing'" in result.err

"""The job for a GPU passes with the CPU as its device, so that it works when a GPU is at hand."""

import pytest
from harness import ROOT, linux_only, require


@linux_only
@pytest.mark.slow
def test_gpu_job_on_the_cpu(project):
    require("torch")
    lines = project.python(ROOT / "tests" / "gpu" / "compare.py", "cpu").lines
    assert lines[-1] == "All agree."
    assert lines.count("  loader with a closure: as under stock fork") == 2
    assert lines.count("  pool on the device: as under stock spawn") == 2

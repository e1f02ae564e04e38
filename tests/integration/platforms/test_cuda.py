"""torch with a GPU, which is imitated, and torch with other private names than today's.

Importing torch is slow, so each program runs once, and the tests look at parts of its output.
"""

import json
import re
import types

import pytest
from harness import Project, linux_only, programs_beside, require

read_program = programs_beside(__file__)
pytestmark = [linux_only, pytest.mark.slow]


def run(folder, name):
    require("torch")
    project = Project(folder)
    site = project.write("site-packages/fakecuda.py", read_program("fakecuda")).parent
    result = project.run(read_program(name), "forkserver", env={"PYTHONPATH": str(site)})
    assert result.status == 0, result.err
    return types.SimpleNamespace(seen=json.loads(result.out), err=result.err)


def test_workers_of_a_parent_that_uses_a_gpu(tmp_path):
    result = run(tmp_path, "on_a_device")
    seen = result.seen
    # Only the tensor that worker code reads is exported, and under WSL not even that.
    assert re.findall("IPC-EXPORT (.*)", result.err) == ["(5,)"]
    assert seen["used"] == [5]
    assert seen["wsl"].endswith("CUDA cannot share memory between processes on Windows or WSL.")
    # CUDA is initialised only by the parent, and by the one worker whose own code asks for it.
    assert re.findall("INIT (.*)", result.err) == ["user", "MainProcess"]
    assert seen["queued call"] == 77
    assert seen["unused"] == seen["dropped"] == seen["device in loader"] == ["cpu", False]
    assert (seen["device in process"], seen["index"]) == ("lazy:0", "cuda")
    assert seen["script"].startswith("It is a TorchScript module on lazy:0")
    # Both models are made again, as under stock spawn. Only the one that differs gets a warning.
    assert seen["weights"] == [[[1, 1]], [[1, 1]]]
    assert set(re.findall(r"NotCarriedWarning: (\w+) is made again", result.err)) == {"trained"}


def test_no_step_of_training_on_a_device_disturbs_workers(project, method):
    require("torch")
    site = project.write("site-packages/fakedevices.py", read_program("fakedevices")).parent
    result = project.run(read_program("after_training"), method, env={"PYTHONPATH": str(site)})
    *batches, in_pool = result.out.splitlines()
    assert [line.partition(" ")[2] for line in batches] == ["[[0, 1], [2, 3]]"] * 5
    # The worker starts each device for itself, with the parent's seed and settings.
    assert in_pool == "[(False, [('Fake', 5), ('Fake', 5)], True, 3)]"
    assert re.sub(r"-\d+", "", result.err).splitlines() == [
        f"INIT {kind} {process}"
        for process in ("MainProcess", "ForkPoolWorker")
        for kind in ("cuda", "xpu")
    ]


def test_torchscript_globals_and_changes_to_private_names(tmp_path):
    seen = run(tmp_path, "private_parts").seen
    assert seen["scripts"] == [0, 5, 1, True]  # Only the module that is called gets loaded.
    assert seen["another order"] == [["rows", 0, "1"], ["rows", 1, "1"]]
    result, warning = seen["missing names"]  # The worker runs, without torch's settings.
    assert result == 1
    assert "missing: torch._C._get_cudnn_benchmark, torch._C._set_qengine." in warning
    assert "_worker_loop(index_queue), torch." in seen["missing parameters"]

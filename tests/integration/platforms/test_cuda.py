"""CUDA tensors, imitated by torch's `lazy` device. `fakecuda` prints each export by IPC."""

import pytest
from harness import linux_only, programs_beside, require, under

read_program = programs_beside(__file__)
pytestmark = [linux_only, pytest.mark.slow]


def run(project, *arguments):
    """Return the lines that the program prints, and the shapes of the exported tensors."""
    require("torch")
    site = project.write("site-packages/fakecuda.py", read_program("fakecuda")).parent
    project.write("main.py", read_program("tensors_on_a_device"))
    result = project.python(*under("spawn"), "main.py", *arguments, env={"PYTHONPATH": str(site)})
    assert result.status == 0, result.err
    exports = {line for line in result.err.splitlines() if line.startswith("IPC-EXPORT")}
    return result.out.splitlines(), exports


def test_only_a_tensor_that_worker_code_names_is_exported(project):
    assert run(project) == (["[0, 1]", "(5,)"], {"IPC-EXPORT (5,)"})


def test_nothing_is_exported_under_wsl(project):
    (batches, error), exports = run(project, "wsl")
    assert (batches, exports) == ("[0, 1]", set())
    assert error.endswith("CUDA cannot share memory between processes on Windows or WSL.")

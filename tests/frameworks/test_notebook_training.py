"""DataLoader and Lightning in a real kernel."""

import re

import pytest
from harness import ends, linux_only, programs_beside, require

read_program = programs_beside(__file__)

kernels = pytest.importorskip("kernels")


@pytest.fixture
def notebook(project, method):
    require("torch")
    with kernels.started(project.folder) as kernel:
        kernel.run("import os, time, torch\nfrom torch.utils.data import DataLoader")
        kernel.run(f"%load_ext spawnsafe\nimport spawnsafe; spawnsafe.install({method!r})").lines  # noqa: B018
        yield kernel


def test_loader(notebook):
    define = read_program("loader")
    use = "print([b.item() for b in DataLoader(Rows(), num_workers=2)])"
    notebook.run("pause, scale, shift = 0, 2, 1")
    for factor in (1, 3):
        notebook.run(define.format(factor))
        *printed, last = notebook.run(use).lines
        assert (len(printed), last) == (2, str([2.0 * factor, 1.0 * factor]))
    assert "(n + shift)  # marked" in notebook.run(f"shift = 0; {use}").error
    cell = notebook.run(f"pause, shift = 600, 1; {use}", interrupt_after=2)
    assert "KeyboardInterrupt" in cell.error
    assert all(ends(int(pid)) for pid in re.findall(r"busy (\d+)", cell.out))
    assert notebook.run(f"pause = 0; {use}").lines[-1] == "[6.0, 3.0]"


@linux_only
def test_lightning(notebook):
    require("lightning")
    notebook.run(read_program("lightning"))
    cell = notebook.run(read_program("lightning_2"))
    assert cell.lines[-1].endswith("slope 2.25")
    assert "rank 0" in cell.out
    assert "rank 1" in cell.out
    assert "Epoch 0" in cell.out + cell.err

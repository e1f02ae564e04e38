"""DataLoader and Lightning in a real kernel."""

import re

import pytest
from harness import ends, linux_only, require

kernels = pytest.importorskip("kernels")


@pytest.fixture
def notebook(project, method):
    require("torch")
    with kernels.started(project.folder) as kernel:
        kernel.run("import os, time, torch\nfrom torch.utils.data import DataLoader")
        kernel.run(f"%load_ext spawnsafe\nimport spawnsafe; spawnsafe.install({method!r})").lines  # noqa: B018
        yield kernel


def test_loader(notebook):
    define = """
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, n):
                print("busy", os.getpid())
                time.sleep(pause)
                return {} * scale / (n + shift)  # marked
    """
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
    notebook.run("""
        import lightning
        class Line(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.slope = torch.nn.Parameter(torch.zeros(()))
                self.guard = lambda x: x.clamp(min=1)
            def training_step(self, x):
                return ((self.slope - 3) * self.guard(x)).square().mean()
            def on_train_end(self):
                print("rank", self.global_rank)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.25)
    """)
    cell = notebook.run("""
        model = Line()
        loader = DataLoader([0.0] * 4, num_workers=1, collate_fn=lambda rows: torch.tensor(rows))
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_notebook",
                                    max_epochs=1, logger=False, enable_checkpointing=False)
        trainer.fit(model, loader)
        print("slope", model.slope.item())
    """)
    assert cell.lines[-1].endswith("slope 2.25")
    assert "rank 0" in cell.out
    assert "rank 1" in cell.out
    assert "Epoch 0" in cell.out + cell.err

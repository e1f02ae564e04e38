"""`check` names the real lines in released packages, and a NeMo module survives a save."""

from pathlib import Path

import pytest
from checking import check, line_of
from harness import programs_beside, require

read_program = programs_beside(__file__)

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("program", "code", "starts"),
    [
        ("speechbrain_dynamic_items", "SS102", ["def load(", "def encode("]),
        ("bytepiece_train", "SS102", ["def worker_func(", "def merge("]),
        pytest.param("nemo_audio_text_dataset", "SS104", ["OUTPUT_TYPE ="], marks=pytest.mark.nemo),
    ],
)
def test_check(project, program, code, starts):
    require(program.partition("_")[0])
    findings = check(project, text=(PROGRAMS / f"{program}.py").read_text(encoding="utf-8"))
    lines = [line_of(project, finding) for finding in findings if finding["code"] == code]
    assert all(any(line.startswith(start) for line in lines) for start in starts), lines


@pytest.mark.nemo
@pytest.mark.timeout(900)
def test_filterbank_is_equal_after_a_save_and_a_load(project):
    require("nemo")
    use = "outputs = model(torch.linspace(-1, 1, 4000)[None], torch.tensor([4000]))[0]\n"
    saved = project.script(read_program("filterbank_equal_after_save", use=use))
    assert saved.status == 0, saved.err
    loaded = project.script(
        f"import torch\nmodel, before = torch.load('model.pt', weights_only=False)\n{use}"
        "print(torch.equal(before, outputs), outputs.numel() > 100)"
    )
    assert loaded.out.splitlines()[-1:] == ["True True"], loaded.err

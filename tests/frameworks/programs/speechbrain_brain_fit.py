"""A two-epoch SpeechBrain Brain.fit whose loader closure reads the live epoch counter."""
# needs: speechbrain, torch

import numpy as np
import soundfile
import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml

YAML = """
__set_seed: !apply:torch.manual_seed [7]
epochs: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: 2
features: !new:speechbrain.lobes.features.Fbank
    n_mels: 8
head: !new:torch.nn.Linear [8, 2]
optimizer: !name:torch.optim.SGD
    lr: 0.0001
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: saved
    recoverables:
        head: !ref <head>
        epochs: !ref <epochs>
loader:
    batch_size: 2
    num_workers: 2
    shuffle: True
"""


class PitchBrain(sb.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.head(self.hparams.features(batch.signal.data).mean(dim=1))

    def compute_objectives(self, logits, batch, stage):
        print(batch.id, "prepared for epoch", batch.epoch.tolist())
        return torch.nn.functional.cross_entropy(logits, batch.high)

    def on_stage_end(self, stage, loss, epoch=None):
        print(f"epoch {epoch}: loss {loss:.1f}")
        self.checkpointer.save_and_keep_only()


def prepare(hparams):
    manifest = {}
    for n in range(4):
        tone = 0.5 * np.sin(np.arange(3200) * (0.1 + n % 2))
        soundfile.write(f"{n}.wav", tone, 16000)
        manifest[f"tone{n}"] = {"wav": f"{n}.wav", "high": n % 2}

    @sb.utils.data_pipeline.takes("wav")
    @sb.utils.data_pipeline.provides("signal", "epoch")
    def load(path):
        epoch = hparams["epochs"].current
        signal = sb.dataio.dataio.read_audio(path)
        return signal + 0.01 * epoch * torch.randn_like(signal), epoch

    return sb.dataio.dataset.DynamicItemDataset(manifest, [load], ["id", "signal", "epoch", "high"])


if __name__ == "__main__":
    hparams = load_hyperpyyaml(YAML)
    brain = PitchBrain(
        {"head": hparams["head"]},
        hparams["optimizer"],
        hparams,
        {"device": "cpu"},
        hparams["checkpointer"],
    )
    brain.fit(
        hparams["epochs"],
        prepare(hparams),
        progressbar=False,
        train_loader_kwargs=hparams["loader"],
    )

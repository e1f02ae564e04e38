"""SpeechBrain's recipe layout: decorated closures as dataset items, read by two workers."""
# needs: speechbrain, torch

import numpy as np
import soundfile
import speechbrain as sb
from speechbrain.dataio.dataloader import make_dataloader
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.dataio.encoder import CategoricalEncoder

MOODS = ["calm", "angry", "sad"]


def write_clips(count):
    manifest = {}
    for n in range(count):
        soundfile.write(f"{n}.wav", np.full(400 + 80 * n, n / 16), 8000)
        manifest[f"clip{n}"] = {"wav": f"{n}.wav", "mood": MOODS[n % 3]}
    return manifest


def prepare(manifest, gain):
    encoder = CategoricalEncoder()

    @sb.utils.data_pipeline.takes("wav")
    @sb.utils.data_pipeline.provides("signal")
    def load(path):
        return gain * sb.dataio.dataio.read_audio(path)

    @sb.utils.data_pipeline.takes("mood")
    @sb.utils.data_pipeline.provides("shouted", "label")
    def encode(mood):
        yield mood.upper()
        yield encoder.encode_label_torch(mood)

    dataset = DynamicItemDataset(manifest, [load, encode], ["id", "signal", "shouted", "label"])
    encoder.update_from_iterable(MOODS)  # filled after the closure captured it
    encoder.expect_len(len(MOODS))
    return dataset


if __name__ == "__main__":
    loader = make_dataloader(prepare(write_clips(8), gain=2), batch_size=2, num_workers=2)
    for batch in loader:
        peaks = batch.signal.data.amax(dim=1).tolist()
        print(
            batch.id,
            batch.shouted,
            batch.label.data.flatten().tolist(),
            tuple(batch.signal.data.shape),
            [f"{peak:.3f}" for peak in peaks],
        )

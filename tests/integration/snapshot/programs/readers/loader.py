import os
import zlib

import soundfile
from torch.utils.data import DataLoader


class Recording(soundfile.SoundFile):
    pass


class Samples:
    def __init__(self):
        self.sounds = [soundfile.SoundFile("a.wav"), Recording("a.wav")]
        self.rows = (n for n in range(3))
        next(self.rows)
        self.table = list(map(str, range(100_000)))  # Large enough for a fork server to preload.

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.fails:
            zlib.crc32(self.rows)
        values = {int(sound.read(1, "int16")[0]) for sound in self.sounds}
        links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return *values, sum("a.wav" in link for link in links)


def main():
    import numpy as np

    for epoch in range(3):
        soundfile.write("a.wav", np.arange(4, dtype="i2") + 10 * epoch, 8000)
        samples = Samples()
        samples.fails = False
        print(list(DataLoader(samples, None, num_workers=2, collate_fn=tuple)))
    samples.fails = True
    try:
        list(DataLoader(samples, None, num_workers=1))
    except TypeError as error:
        print("NotCarriedError: dataset.rows did not reach this worker" in str(error))


if __name__ == "__main__":
    main()

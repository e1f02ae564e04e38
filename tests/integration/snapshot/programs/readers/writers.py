import multiprocessing
import os

import pyarrow as pa
import soundfile

import spawnsafe


class Recorder:
    def __init__(self):
        self.sound = soundfile.SoundFile("a.wav", "w", 8000, 1)
        self.table = pa.OSFile("a.bin", "wb")
        self.sound.write([0.5])
        self.table.write(b"kept")

    def work(self):
        for use in (lambda: self.sound.write([0.0]), lambda: self.table.write(b"lost")):
            try:
                use()
            except spawnsafe.NotCarriedError as error:
                print(*str(error).splitlines()[:2])


if __name__ == "__main__":
    recorder = Recorder()
    worker = multiprocessing.Process(target=recorder.work)
    worker.start()
    worker.join()
    recorder.sound.close()
    print(soundfile.read("a.wav")[0], os.path.getsize("a.bin"))

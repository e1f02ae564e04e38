import os

import cv2
import h5py
import lmdb
import soundfile

import spawnsafe


def work(uses):
    for use in uses:
        try:
            print(use())
        except spawnsafe.NotCarriedError as error:
            print(str(error).splitlines()[1].replace(os.getcwd(), ""))


def main():
    for name, value in (("a.wav", 0.5), ("b.wav", 0.5), ("new.wav", 0.25)):
        soundfile.write(name, [value], 8000)
    kept, replaced = soundfile.SoundFile("a.wav"), soundfile.SoundFile("b.wav")
    os.replace("new.wav", "b.wav")
    clahe, sift = cv2.createCLAHE(3.0), cv2.SIFT_create()
    rows = h5py.File("a.h5", "w").create_dataset("rows", data=[1, 2])
    store = lmdb.open("store")
    with store.begin(write=True) as writing:
        writing.put(b"key", b"value")
    reading = store.begin()
    uses = [kept.read, replaced.read, lambda: clahe.getClipLimit(), lambda: sift.getSigma()]
    uses += [lambda: rows[:], lambda: reading.get(b"key")]
    worker = spawnsafe.get_context().Process(target=work, args=(uses,))
    worker.start()
    worker.join()


if __name__ == "__main__":
    main()

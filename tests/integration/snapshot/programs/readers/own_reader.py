import concurrent.futures
import multiprocessing
import os

import spawnsafe


class Records:
    """Its descriptor's number and its generator mean nothing in another process."""

    def __init__(self, path, size):
        self.path, self.size, self.descriptor = path, size, os.open(path, os.O_RDONLY)
        self.rows = iter(self.read, b"")
        self.unpicklable = (n for n in range(3))

    def read(self):
        return os.read(self.descriptor, self.size)

    def __del__(self):
        os.close(self.descriptor)


def reopen(path, size, position):
    print("opening", os.path.basename(path), flush=True)
    records = Records(path, size)
    os.lseek(records.descriptor, position, os.SEEK_SET)
    return records


def work(used, unused, replaced):
    print(isinstance(used, Records), used.label, flush=True)
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        print(sorted(threads.map(lambda _: next(used.rows), range(2))), type(used) is Records)
    try:
        replaced.read()
    except spawnsafe.NotCarriedError as error:
        print(str(error).splitlines()[0], "c.bin has been replaced" in str(error))


if __name__ == "__main__":
    spawnsafe.register_reader(
        Records, lambda r: (r.path, r.size, os.lseek(r.descriptor, 0, os.SEEK_CUR)), reopen
    )
    for name in "abcd":
        with open(f"{name}.bin", "wb") as file:
            file.write(b"aabbccdd")
    readers = [Records(f"{name}.bin", 2) for name in "abc"]
    readers[0].label = "first"
    readers[0].read()
    os.replace("d.bin", "c.bin")
    os.chdir("..")
    worker = multiprocessing.Process(target=work, args=readers)
    worker.start()
    worker.join()

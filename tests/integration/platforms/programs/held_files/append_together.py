"""The parent and four workers append to two files at once."""
import logging
import multiprocessing


def work(number):
    barrier.wait()
    for line in range(1500):
        logging.info("writer %d line %04d", number, line)
        rows.write(b"%d %04d\n" % (number, line))


if __name__ == "__main__":
    logging.basicConfig(filename="run.log", level=logging.INFO)
    rows = open("rows", "a+b", buffering=0)
    barrier = multiprocessing.Barrier(5)
    with multiprocessing.Pool(4) as pool:
        pending = pool.map_async(work, range(4), 1)
        work(4)
        pending.get()

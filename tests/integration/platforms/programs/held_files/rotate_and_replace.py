import logging.handlers
import multiprocessing
import os


class Job:
    def __init__(self):
        self.unused = open("unused.txt", "w")


def square(number):
    logging.warning("worker %d", number)
    return number * number


if __name__ == "__main__":
    handler = logging.handlers.RotatingFileHandler("run.log", maxBytes=1000, backupCount=2)
    logging.getLogger().addHandler(handler)
    out, job = open("result.tmp", "w"), Job()
    with multiprocessing.Pool(2, initializer=id, initargs=[job]) as pool:
        logging.warning("parent")
        out.write(str(pool.apply(square, [2])))
        out.close()
        os.replace("result.tmp", "result.txt")
        job.unused.close()
        os.remove("unused.txt")
        handler.doRollover()
        pool.apply(square, [3])
        logging.warning("parent again")
    for name in ("result.txt", "run.log.1", "run.log"):
        with open(name) as file:
            print(file.read().splitlines())

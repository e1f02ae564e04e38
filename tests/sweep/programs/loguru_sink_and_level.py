"""A custom sink, level and context format the messages of a child."""
# needs: loguru

import multiprocessing
import sys

from loguru import logger


def work(count):
    logger.debug("hidden")
    logger.log("AUDIT", "processed {} rows", count)


def main():
    logger.remove()
    logger.level("AUDIT", no=25)
    logger.add(sys.stdout, level="INFO", format="{level} {extra[job]} {message}")
    with logger.contextualize(job="nightly"):
        logger.info("starting")
        process = multiprocessing.Process(target=work, args=(12,))
        process.start()
        process.join()
        assert process.exitcode == 0
        logger.success("done")


if __name__ == "__main__":
    main()

"""loguru's sinks, levels and extra values, set at run time, serve the workers too."""
# needs: loguru

import multiprocessing
import sys
from pathlib import Path

from loguru import logger


def work(n):
    logger.log("AUDIT", "item {}", n)
    logger.complete()


if __name__ == "__main__":
    logger.remove()
    logger.level("AUDIT", no=25)
    logger.configure(extra={"run": 1})
    logger.add(sys.stdout, format="{level} {extra} {message}")
    logger.add("audit.log", format="{message}", enqueue=True)
    with multiprocessing.Pool(1) as pool:
        pool.map(work, range(2))
    logger.remove()
    print(Path("audit.log").read_text())

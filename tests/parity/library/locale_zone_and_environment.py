"""The time zone, the environment at its edges, and limits set by the parent."""
# needs: posix

import os
import resource
import sys
import time
from multiprocessing import Pool


def work(_):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)[0], sys.getswitchinterval()
    return (
        time.strftime("%H %Z", time.localtime(0)),
        os.environ["EMPTY"],
        os.environb[b"RAW"],
        limits,
    )


if __name__ == "__main__":
    os.environ.update(TZ="AAA-3", EMPTY="", PYTHONPATH="/nowhere")
    os.environb[b"RAW"] = b"\xff"
    time.tzset()
    sys.setswitchinterval(0.25)
    for zone in ("AAA-3", "BBB+2"):
        os.environ["TZ"] = zone
        time.tzset()
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (300, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )
        with Pool(1) as pool:
            print(pool.map(work, [0]))

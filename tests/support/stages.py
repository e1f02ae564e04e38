"""Makes one task go wrong at each stage of its way, and prints what the waiting call gets.

The tests put a line in front that makes `context`.
"""

import ctypes
import faulthandler
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor

IN_PARENT = ("send task", "load result")
STAGES = ("load task", "run", "send result", *IN_PARENT)
FATAL = ("hard exit", "segfault")


def strike(fault):
    if fault == "error":
        raise ValueError("struck")
    if fault == "exit":
        sys.exit(7)
    if fault == "hard exit":
        os._exit(7)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(2)  # No dialog, and no debugger.
        faulthandler._read_null()
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler._sigsegv()


class Mine:
    """Goes to the worker as a task's argument, and back as its result."""

    def __init__(self, stage, fault, leg="task"):
        self.stage, self.fault, self.leg = stage, fault, leg

    def __reduce__(self):
        if self.stage == f"send {self.leg}":
            strike(self.fault)
        return arrive, (self.stage, self.fault, self.leg)


def arrive(stage, fault, leg):
    if stage == f"load {leg}":
        strike(fault)
    return Mine(stage, fault, "result")


def work(mine):
    with open("runs", "a") as runs:
        runs.write(f"{mine.stage} {mine.fault}\n")
    if mine.stage == "run":
        strike(mine.fault)
    return mine


def outcome(wait):
    try:
        return wait()
    except BaseException as error:
        return f"{type(error).__name__}: {error}"


def try_pool(pool, stage, fault):
    before = pool.apply_async(abs, (-1,))
    waiting = pool.apply_async(work, (Mine(stage, fault),))
    after = pool.apply_async(abs, (-2,))
    return [outcome(lambda r=result: r.get(60)) for result in (before, waiting, after)]


def try_executor(executor, stage, fault):
    before = executor.submit(abs, -1)
    before.result()
    waiting = outcome(lambda: executor.submit(work, Mine(stage, fault)).result(60))
    return [before.result(), waiting, outcome(lambda: executor.submit(abs, -2).result(60))]


def main(context, kind, *only):
    cases = [(stage, fault) for stage in STAGES for fault in ("error", "exit", *FATAL)]
    cases = [only] if only else [c for c in cases if c[0] not in IN_PARENT or c[1] not in FATAL]
    make = context.Pool if kind == "pool" else lambda size: ProcessPoolExecutor(size, context)
    pool, found = None, {}
    for stage, fault in cases:
        pool = pool or make(1)
        if only:
            pid = pool.apply(os.getpid) if kind == "pool" else pool.submit(os.getpid).result()
            print(pid, flush=True)
        found[f"{stage} {fault}"] = (try_pool if kind == "pool" else try_executor)(
            pool, stage, fault
        )
        if kind == "executor" and fault in FATAL:
            pool = pool.shutdown()
    if kind == "pool":
        pool.close()
        pool.join()
    else:
        pool.shutdown()
    print(json.dumps(found))


if __name__ == "__main__":
    main(globals()["context"], *sys.argv[1:])

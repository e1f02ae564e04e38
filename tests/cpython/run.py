"""Runs CPython's own tests on stock Python and under spawnsafe, and compares.

The tests come from the interpreter that runs this script. It exits with 1 if one that passes on
stock Python fails for a reason that `exceptions.py` does not give, or if too many have a reason.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from exceptions import reason_for

CHILD = Path(__file__).with_name("child.py")
SPAWNSAFE = ["-m", "spawnsafe", "run", "--start-method", "spawn"]
# The least share that must pass. In the last, any number may fail that have a reason.
SUITES = {
    "test_multiprocessing_fork": 0.98,
    "test_concurrent_futures": 0.98,
    "test_multiprocessing_spawn": 0,
}
# These start no workers, and would show spawnsafe in the parent. None may fail.
OF_THE_PARENT = [
    *("atexit", "codecs", "copy", "ctypes", "functools", "gc", "importlib", "inspect", "mmap"),
    *("module", "os", "pickle", "pkgutil", "runpy", "site", "sqlite3", "sys", "threading"),
    *("traceback", "tracemalloc", "unittest", "warnings", "weakref", "zipimport"),
]
LONGEST_TEST = 150  # Seconds.
BATCH = 25


def execute(prefix, suite, names=None):
    """Return the last outcome and detail that was logged for each test."""
    with tempfile.TemporaryDirectory() as folder:
        log, wanted = Path(folder, "log"), Path(folder, "wanted")
        log.touch()
        wanted.write_text(json.dumps(names))
        command = [sys.executable, *prefix, CHILD, log, suite, *([wanted] if names else [])]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(command, cwd=folder, start_new_session=True, **streams) as process:
            try:
                while process.poll() is None and time.time() - log.stat().st_mtime < LONGEST_TEST:
                    time.sleep(0.2)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return {name: rest for name, *rest in map(json.loads, log.read_text().splitlines())}


def run_batch(prefix, suite, names):
    """Run tests in one process, and in another after each that hangs or crashes."""
    results = {}
    while names:
        found = execute(prefix, suite, names)
        results.update(found)
        if all(outcome != "started" for outcome, _ in found.values()):
            break
        names = [name for name in names if name not in found]
    return results


def run_all(prefix, suite, names, jobs):
    size = BATCH if suite in SUITES else max(len(names), 1)
    batches = [names[start : start + size] for start in range(0, len(names), size)]
    with ThreadPoolExecutor(jobs) as threads:
        found = threads.map(lambda batch: run_batch(prefix, suite, batch), batches)
        return {name: result for results in found for name, result in results.items()}


def passing_on_stock(suite, options):
    cache = options.cache and options.cache / f"{suite}-{sys.version.split()[0]}.json"
    if cache and cache.exists():
        return json.loads(cache.read_text())
    results = run_all([], suite, list(execute([], suite)), options.jobs)
    names = [name for name, (outcome, _) in results.items() if outcome == "ok"]
    if cache:
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps(names))
    return names


def compare(suite, options):
    """Print how a suite fares, and return whether that is good enough."""
    names = [name for name in passing_on_stock(suite, options) if options.k in name]
    results = run_all(SPAWNSAFE, suite, names, options.jobs)
    failed = [name for name in names if results.get(name, [""])[0] != "ok"]
    for name in failed:
        outcome, detail = results.get(name, ["was not reached", ""])
        outcome = "hung or crashed" if outcome == "started" else outcome
        reason = reason_for(name) or f"UNEXPLAINED, {outcome}\n{detail}"
        print(f"  {name.partition(suite)[2][1:]}: {reason}")
    passed = len(names) - len(failed)
    share = passed / max(len(names), 1)
    print(f"{suite}: {passed} of the {len(names)} that pass on stock ({share:.1%})", flush=True)
    return passed > 0 and all(map(reason_for, failed)) and share >= SUITES.get(suite, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--parent", action="store_true", help="the suites that start no workers")
    parser.add_argument("-k", default="", help="only the tests with this in their names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--cache", type=Path, help="a folder that keeps stock Python's results")
    options = parser.parse_args()
    if options.parent:
        options.suites = [f"test_{name}" for name in OF_THE_PARENT]
    for suite in options.suites:
        if not (importlib.util.find_spec("test") and importlib.util.find_spec(f"test.{suite}")):
            parser.error(f"this Python lacks test.{suite}: use one built from source, as by pyenv")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The tests would inherit SIG_IGN.
    verdicts = [compare(suite, options) for suite in options.suites]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

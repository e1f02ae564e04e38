"""Runs released packages' own multiprocessing tests on stock Python and under spawnsafe.

It exits with 1 if a test that passes under stock spawn does not pass under spawnsafe, or if a
package runs no tests. On stock Python, a test that asks for "fork" by name still forks. Django's
parallel runner must run as many tests as under stock fork, and pass.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from suites import DJANGO, DJANGO_ARGUMENTS, SUITES

SPAWNSAFE = ["-m", "spawnsafe", "run", "--start-method", "spawn"]
SITECUSTOMIZE = """\
from multiprocessing import context

context._default_context._default_context = context._concrete_contexts[{!r}]
"""
LONGEST_TEST = 30  # Seconds.
LONGEST_RUN = 240


def fetch(package, work):
    """Return the unpacked source distribution of the version that is installed."""
    version = importlib.metadata.version(package)
    source = work / f"{package}-{version}"
    if not source.exists():
        with tempfile.TemporaryDirectory(dir=work) as folder:
            # With :all:, pip would also build each build tool from source.
            wanted = ["--no-deps", "--no-binary", package, f"{package}=={version}"]
            command = [sys.executable, "-m", "pip", "download", "-qq", "-d", folder, *wanted]
            subprocess.run(command, check=True, timeout=LONGEST_RUN)
            with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
                archive.extractall(folder, filter="data")
            next(path for path in Path(folder).iterdir() if path.is_dir()).rename(source)
    return source


def execute(arguments, folder, log, stock_method, paths=()):
    """Run Python, under spawnsafe if no stock method is given. Return None if it took too long."""
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as output:
        if stock_method:
            Path(scratch, "sitecustomize.py").write_text(SITECUSTOMIZE.format(stock_method))
            paths = [scratch, *paths]
        paths = [*paths, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Each worker would compile everything.
        command = [sys.executable, *([] if stock_method else SPAWNSAFE), *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(
            command, cwd=folder, env=environment, start_new_session=True, **streams
        ) as process:
            try:
                return process.wait(LONGEST_RUN)
            except subprocess.TimeoutExpired:
                return None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def read_outcomes(report):
    """Return "ok", or the first line of what went wrong, for each test in a JUnit file."""
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        outcomes.setdefault(name, "ok")
        for part in case:
            if part.tag in ("failure", "error", "skipped"):
                outcomes[name] = f"{part.tag}, {part.get('message', '')}".splitlines()[0]
    return outcomes


def run_pytest(suite, source, log, stock_method=None):
    """Return the exit status and the outcomes."""
    with tempfile.TemporaryDirectory() as folder:
        # Away from their source tree, the tests import the installed package.
        shutil.copytree(source / suite.folder, Path(folder, "tests"))
        Path(folder, "pytest.ini").touch()
        report = Path(folder, "report.xml")
        arguments = ["-m", "pytest", "-v", "--durations=5", f"--timeout={LONGEST_TEST}"]
        arguments += [f"--junitxml={report}", "-k", suite.keywords]
        arguments += [f"tests/{file}" for file in suite.files.split()]
        status = execute(arguments, folder, log, stock_method)
        return status, read_outcomes(report) if report.exists() else {}


def run_django(from_source, source, log, stock_method=None):
    """Return how many tests ran, and how the run ended."""
    arguments = ["tests/runtests.py", *DJANGO_ARGUMENTS]
    status = execute(arguments, source, log, stock_method, [source] if from_source else [])
    output = log.read_text(errors="replace")
    found = re.search(r"^Ran (\d+) tests? in .*\n\n(.+)", output, re.MULTILINE)
    count, ending = (int(found[1]), found[2]) if found else (0, "no result")
    return count, "OK" if status == 0 and ending.startswith("OK") else describe(status, ending)


def describe(status, ending):
    return f"{ending}, " + ("timed out" if status is None else f"exit status {status}")


def cached(file, settings, run, is_usable):
    """Return stock Python's result, which is kept until the settings or Python change."""
    key = repr((settings, sys.version))
    kept = json.loads(file.read_text()) if file.exists() else {}
    if key in kept:
        return kept[key]
    result = run()
    if is_usable(*result):
        file.write_text(json.dumps({key: result}, indent=1))
    return result


def is_complete(status, outcomes):
    return status in (0, 1) and bool(outcomes)


def compare_pytest(name, work):
    """Return a line of counts, and the problems."""
    suite, source = SUITES[name], fetch(name, work)
    stock = cached(
        work / f"{name}.stock.json",
        (source.name, suite),
        lambda: run_pytest(suite, source, work / f"{name}.stock.log", "spawn"),
        is_complete,
    )
    ours = run_pytest(suite, source, work / f"{name}.log")
    counts, problems = [], []
    for label, (status, outcomes) in {"stock spawn": stock, "spawnsafe": ours}.items():
        counts.append(f"{list(outcomes.values()).count('ok')} of {len(outcomes)} under {label}")
        if not is_complete(status, outcomes):
            problems.append(describe(status, f"{label}: the run was not completed"))
    if "ok" not in ours[1].values():
        problems.append("no test passed under spawnsafe")
    for test, outcome in stock[1].items():
        if outcome == "ok" and ours[1].get(test) != "ok":
            problems.append(f"{test}: {ours[1].get(test, 'was not reached')}")
    return f"{source.name}: {', '.join(counts)}", problems


def compare_django(name, work):
    """Return a line of counts, and the problems."""
    from_source, source = DJANGO[name], fetch("django", work)
    expected, stock_ending = cached(
        work / f"{name}.stock.json",
        (source.name, DJANGO_ARGUMENTS),
        lambda: run_django(from_source, source, work / f"{name}.stock.log", "fork"),
        lambda _, ending: ending == "OK",
    )
    count, ending = run_django(from_source, source, work / f"{name}.log")
    endings = {"stock fork": stock_ending, "spawnsafe": ending}
    problems = [f"{label}: {text}" for label, text in endings.items() if text != "OK"]
    if count != expected or not count:
        problems.append("no tests ran" if count == expected else "the counts differ")
    title = source.name + (", from source" if from_source else ", installed")
    return f"{title}: {expected} ran under stock fork, {count} under spawnsafe", problems


def compare(name, work):
    """Print how a package fares, and return whether that is good enough."""
    start = time.monotonic()
    line, problems = (compare_django if name in DJANGO else compare_pytest)(name, work)
    print(f"{line} ({time.monotonic() - start:.0f} s)", *problems, sep="\n  ", flush=True)
    return not problems


def main():
    known = [*SUITES, *DJANGO]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=known, help=", ".join(known))
    parser.add_argument(
        "--work", type=Path, help="a folder that keeps downloads, stock results and each run's log"
    )
    options = parser.parse_args()
    for name in options.packages:
        if name not in known:
            parser.error(f"unknown package {name!r}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The tests would inherit SIG_IGN.
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(options.work or temporary).resolve()
        work.mkdir(parents=True, exist_ok=True)
        verdicts = [compare(name, work) for name in options.packages]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

"""pytest and coverage work with workers as they do under fork."""

import json

import pytest
from harness import require, under

SUITE = """
import json, multiprocessing, os, sys, time
import pytest

LIMIT = 1

def in_worker(function):
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function)

def test_descriptors_are_captured(capfd):
    process = multiprocessing.Process(target=lambda: print("from the worker"))
    process.start(); process.join()
    assert capfd.readouterr().out.splitlines() == ["from the worker"]

@pytest.mark.parametrize("n", [2, 3])
def test_patches_are_seen(monkeypatch, tmp_path, n):
    monkeypatch.setattr(sys.modules[__name__], "LIMIT", n)
    monkeypatch.setattr("json.dumps", lambda _: n)
    monkeypatch.setattr(time, "ctime", lambda: n)
    monkeypatch.setenv("MODE", str(n))
    monkeypatch.chdir(tmp_path)
    seen = in_worker(lambda: (LIMIT, json.dumps(0), time.ctime(), os.environ["MODE"], os.getcwd()))
    assert seen == (n, n, n, str(n), str(tmp_path))

def test_patches_are_gone():
    assert in_worker(lambda: (LIMIT, json.dumps(0), os.getenv("MODE"))) == (1, "0", None)

def test_fixtures_and_helpers(request, caplog):
    def work():
        with pytest.raises(ZeroDivisionError):
            1 / 0
        return request.node.name, 0.1 + 0.2 == pytest.approx(0.3)
    results = multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=lambda: results.put(work()))
    process.start(); process.join()
    assert process.exitcode == 0
    assert results.get() == ("test_fixtures_and_helpers", True)

def test_fails():
    def work():
        print("last words", flush=True)
        assert len("abc") == LIMIT + 1
    in_worker(work)
"""


@pytest.mark.parametrize("command", [["pytest"], ["-m", "pytest"]], ids=" ".join)
def test_pytest(project, method, command):
    project.write("test_it.py", SUITE)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if command == ["pytest"] and "can't open" in project.python(*under(None), "pytest", "-h").err:
        pytest.skip("pytest is not installed as a command")
    result = project.python(*under(method), *command, "-q", "--basetemp=scratch", env=env)
    assert "1 failed, 5 passed" in result.out, result.out + result.err
    assert "assert 3 == (1 + 1)" in result.out
    assert "last words" in result.out.partition("Captured stdout call")[2]


MEASURED = """
import multiprocessing

def in_pool():
    return 1

def in_process():
    return 2

def never():
    return 3

if __name__ == "__main__":
    pool = multiprocessing.Pool(1)
    pool.apply(in_pool)
    pool.close(); pool.join()
    process = multiprocessing.Process(target=in_process)
    process.start(); process.join()
"""


@pytest.mark.parametrize(
    "setting", ["concurrency = multiprocessing", "patch = subprocess", "patch = _exit"]
)
def test_coverage_measures_workers(project, method, setting):
    require("coverage")
    project.write("main.py", MEASURED)
    project.write(".coveragerc", f"[run]\nparallel = true\ninclude = main.py\n{setting}\n")
    assert project.python(*under(method), "-m", "coverage", "run", "main.py").lines == []
    for step in ("combine", "json"):
        assert project.python("-m", "coverage", step, "-q").status == 0
    report = json.loads((project.folder / "coverage.json").read_text())
    assert report["files"]["main.py"]["missing_lines"] == [10]

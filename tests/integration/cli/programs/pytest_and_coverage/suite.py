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

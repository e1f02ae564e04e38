import multiprocessing, pytest, store
store.TABLE["at import"] = 1
def read(key):
    return store.TABLE.get(key)
def run(function, *args):
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function, args)
@pytest.fixture
def child():
    process = multiprocessing.Process(target=lambda: None)
    process.start(), process.join()

def test_clean():
    assert run(read, "at import") == 1
def test_patched(monkeypatch):
    monkeypatch.setitem(store.TABLE, "patched", 2)
    assert run(read, "patched") == 2
def test_clean_again():
    assert run(read, "patched") is None
@pytest.mark.parametrize("n", [1, 2])
def test_closure(n):
    def target(): return n
    process = multiprocessing.Process(target=target)
    process.start(), process.join()
def test_fixture(child):
    pass
def test_silenced():
    assert run(lambda: 1) == 1  # spawnsafe: ignore

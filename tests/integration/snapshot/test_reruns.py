"""A statement that a worker runs again changes nothing that the parent has."""

import pytest
from harness import programs_beside, require

read_program = programs_beside(__file__)

OUT = "out = pathlib.Path('out.txt')"
SAVE, READ = "out.write_text('precious')", "out.read_text()"
DATABASE = (
    "db = sqlite3.connect('a.db', isolation_level=None);"
    " db.execute('create table if not exists t(x)')"
)
INSERT, COUNT = (
    "db.execute('insert into t values(1)')",
    "len(db.execute('select * from t').fetchall())",
)
# The setup, the effect, what the parent does later, a check, and what that gives under fork.
REFUSED = {
    "overwrite": (OUT, "out.write_text('')", SAVE, READ, "precious"),
    "delete": (OUT, "out.unlink(missing_ok=True)", SAVE, READ, "precious"),
    "handler": (
        OUT,
        "with contextlib.suppress(BaseException): out.unlink()",
        SAVE,
        READ,
        "precious",
    ),
    "rename": (f"{OUT}; out.touch()", "os.replace(out, 'old')", SAVE, READ, "precious"),
    "folder": (
        "out = pathlib.Path('run/out.txt')",
        "shutil.rmtree('run', ignore_errors=True); os.mkdir('run')",
        *(SAVE, READ, "precious"),
    ),
    "program": (
        OUT,
        "subprocess.run([sys.executable, '-c', 'open(\"out.txt\", \"w\")'])",
        *(SAVE, READ, "precious"),
    ),
    "thread": (
        OUT,
        "t = threading.Thread(target=lambda: out.write_text('')); t.start(); t.join()",
        *(SAVE, READ, "precious"),
    ),
    "executor": (
        OUT,
        "with ThreadPoolExecutor() as threads: threads.submit(out.write_text, '')",
        *(SAVE, READ, "precious"),
    ),
    "inherited database": (DATABASE, "db.execute('delete from t')", INSERT, COUNT, "1"),
    "new database": (
        DATABASE,
        "sqlite3.connect('a.db').executescript('pragma query_only = 0; delete from t')",
        *(INSERT, COUNT, "1"),
    ),
    "shared memory": (
        "from multiprocessing.shared_memory import SharedMemory;"
        " block = SharedMemory(create=True, size=1); name = block.name",
        "other = SharedMemory(name); other.buf[0] = 1",
        *("block.buf[0] = 2", "block.unlink() or block.buf[0]", "2"),
    ),
    "deleted database": (
        "out = pathlib.Path('memory.db')",
        "sqlite3.connect(out).close()",
        *("out.unlink()", "out.exists()", "False"),
    ),
}
MADE = {
    "file": (
        "log = open('log', 'a')",
        "log.write('x'); log.flush()",
        "pass",
        "open('log').read()",
        "x",
    ),
    "raw file": (
        "log = open('log', 'wb', 0)",
        "log.write(b'x')",
        "pass",
        "open('log').read()",
        "x",
    ),
    "logging": (
        "logging.basicConfig(filename='log', format='%(message)s')",
        "logging.warning('x')",
        *("pass", "open('log').read().split()", "['x']"),
    ),
    "value": ("count = multiprocessing.Value('i')", "count.value += 1", "pass", "count.value", "1"),
    "queue": (
        "queue = multiprocessing.SimpleQueue()",
        "queue.put(1)",
        *("queue.get()", "queue.empty()", "True"),
    ),
    "map": ("shared = mmap.mmap(-1, 1)", "shared[0] = 1", "shared[0] = 2", "shared[0]", "2"),
    "socket": (
        "near, far = socket.socketpair(); spawnsafe.keep('near')",
        "near.sendall(b'x')",
        *("pass", "far.recv(9)", "b'x'"),
    ),
    "scratch": ("", "with tempfile.TemporaryFile() as file: file.write(b'x')", "pass", "0", "0"),
}


def run(project, method, setup, effect, later, check):
    text = read_program("effect", setup=setup, effect=effect, later=later, check=check)
    result = project.run(text, method)
    assert result.status == 0, result.err
    return result


@pytest.mark.parametrize("kind", REFUSED)
def test_statement_that_would_destroy_something_is_refused(project, kind):
    *parts, expected = REFUSED[kind]
    assert run(project, "spawn", *parts).out.splitlines() == ["refused", expected]


@pytest.mark.parametrize("kind", MADE)
def test_nothing_that_is_shared_is_in_reach(project, method, kind):
    *parts, expected = MADE[kind]
    assert run(project, method, *parts).lines == ["made", expected]


@pytest.mark.parametrize("is_late", [False, True], ids=["run", "late"])
def test_compiled_code_does_not_truncate_the_parents_file(project, is_late):
    require("h5py")
    install = "spawnsafe.install('spawn')" if is_late else "pass"
    text = read_program("compiled_writer", install=install)
    result = project.script(text) if is_late else project.run(text)
    assert result.out.splitlines() == ["refused", "True"], result.err


def test_value_made_from_a_file_that_has_changed_gets_a_warning(project):
    project.write("data", "old")
    text = """
        import hashlib, multiprocessing, pathlib
        digest = hashlib.sha256(pathlib.Path("data").read_bytes())
        pathlib.Path("data").write_text("new")
        with multiprocessing.Pool(1) as pool:
            pool.apply(lambda: digest.hexdigest())
    """
    assert "digest" in project.run(text).err.partition("NotCarried")[2]


def test_values_that_depend_on_each_other(project, method):
    text = """
        import hashlib, multiprocessing, ssl
        base = hashlib.sha256(b"a")
        longer = base.copy()
        longer.update(b"b")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        def use():
            digests = base.hexdigest()[:4], longer.hexdigest()[:4]
            return *digests, context.check_hostname
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                print(*pool.apply(use))
    """
    assert project.run(text, method).lines == ["ca97 fb8e False"]


def test_hook_that_needs_a_value_which_is_made_again(project):
    text = """
        import hashlib, multiprocessing
        salt = hashlib.sha256(b"a")
        class Signer:
            def __init__(self):
                self.state = salt.copy()
            def __reduce__(self):
                return Signer, ()
        if __name__ == "__main__":
            signer = Signer()
            multiprocessing.Process(target=lambda: print(signer.state.hexdigest()[:4])).start()
    """
    assert project.run(text).lines == ["ca97"]


def test_value_that_another_is_made_from_stays_one_object(project):
    text = """
        import hashlib, multiprocessing
        base = hashlib.sha256(b"a")
        def pairs(first):
            while True:
                yield first
        source = pairs(base)
        next(source)
        if __name__ == "__main__":
            multiprocessing.Process(target=lambda: print(next(source) is base)).start()
    """
    assert project.run(text).out == "True\n"


def test_value_that_is_made_in_a_try_which_is_still_running(project):
    text = """
        import hashlib, multiprocessing
        try:
            digest = hashlib.sha256(b"a")
            with multiprocessing.Pool(1) as pool:
                print(pool.apply(lambda: digest.hexdigest()[:4]))
        except KeyboardInterrupt:
            pass
    """
    assert project.run(text).lines == ["ca97"]

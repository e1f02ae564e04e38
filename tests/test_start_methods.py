"""Every cell of the table of start methods, and `install()` and `uninstall()`."""

import sys

import pytest
from harness import METHODS, ROOT, WINDOWS, linux_only, posix_only

import spawnsafe

PROBE = """
import multiprocessing as mp, sys
state = ["imported"]

def mechanism():
    if __name__ == "__mp_main__":
        return "stock"
    if "spawnsafe._launch.worker" not in sys.modules:
        return "fork"
    return "template" if "spawnsafe._launch.forkserver_main" in sys.modules else "fresh"

def main():
    class Local:
        pass
    state.append("changed")
    with mp.get_context(ASKED).Pool(1) as pool:
        print(pool.apply(mechanism), pool.apply(lambda: (state[-1], type(Local()) is Local)))
        print(type(pool.apply(lambda: Local())) is Local, "fork" in mp.get_all_start_methods())

if __name__ == "__main__":
    main()
"""


def expected_mechanism(asked, given):
    if asked in ("spawn", "forkserver"):
        return "stock"
    if given is not None or sys.platform != "linux":
        return "template" if given == "forkserver" else "fresh"
    return "fork" if asked == "fork" or sys.version_info < (3, 14) else "template"


@pytest.mark.parametrize("entry", ["run", "install"])
@pytest.mark.parametrize("given", [None, *METHODS])
@pytest.mark.parametrize("asked", [None, "fork", *METHODS])
def test_table(project, entry, asked, given):
    """Each cell uses its mechanism, and in each a lambda and a local class go and come back."""
    text = PROBE.replace("ASKED", repr(asked))
    if entry == "run":
        result = project.run(text, given)
    else:
        result = project.script(f"import spawnsafe; spawnsafe.install({given!r})" + text)
    mechanism = expected_mechanism(asked, given)
    seen = "imported" if mechanism == "stock" else "changed"
    assert result.lines == [f"{mechanism} ('{seen}', True)", "True True"]


BY_NAME = """
import collections, multiprocessing as mp
Point = collections.namedtuple("Coordinates", "x")
scale = 1

def set_scale(value):
    global scale
    scale = value

if __name__ == "__main__":
    offset = 100
    class Box:
        def __init__(self, value):
            self.value = value
    def work(point):
        return Box(point.x * scale + offset), isinstance(point, Point)
    with mp.get_context("spawn").Pool(1, set_scale, (3,)) as pool:
        box, same = pool.apply(work, (Point(2),))
        print(box.value, same, type(box) is Box, pool.apply(lambda: scale))
"""


@pytest.mark.parametrize("how", ["file", "stdin", "command", "deleted"])
def test_spawn_by_name_takes_what_stock_refuses(project, how):
    """Definitions under the guard, a misnamed class, and a main that cannot be imported."""
    text = "import spawnsafe; spawnsafe.install()" + BY_NAME
    if how == "stdin":
        result = project.python("-", stdin=text.encode())
    elif how == "command":
        result = project.python("-c", text)
    else:
        result = project.script("import os; os.remove(__file__)\n" * (how == "deleted") + text)
    assert result.lines == ["106 True True 3"]


def test_set_start_method_still_works(project):
    text = PROBE.replace("ASKED", "").replace(
        "    main()", "    mp.set_start_method('spawn'); main()"
    )
    assert project.run(text).lines[0] == "stock ('imported', True)"


STATE = """
import importlib._bootstrap, multiprocessing as mp, multiprocessing.spawn, os, sys
from multiprocessing import context, reduction
if sys.platform != "win32":
    import multiprocessing.popen_fork

def state():
    owners = [m for n, m in sorted(sys.modules.items()) if n in NAMES]
    owners += [v for m in owners for v in vars(m).values() if isinstance(v, type)]
    tables = [vars(owner) for owner in [*owners, context._default_context]]
    tables += [context._concrete_contexts, reduction.ForkingPickler._extra_reducers]
    return [dict(table) for table in tables], list(sys.meta_path), mp.get_all_start_methods()

import multiprocessing.pool, multiprocessing.queues, multiprocessing.synchronize
NAMES = {"os", "importlib._bootstrap", *(n for n in sys.modules if "multiprocessing." in n)}
before = state()
import spawnsafe
"""


def test_importing_patches_nothing_and_uninstall_restores_everything(project):
    text = f"""{STATE}
print(state() == before)
for method in (None, "spawn"):
    spawnsafe.install(method)
    once = state()
    spawnsafe.install(method)
    spawnsafe.install()
    print(once != before, state() == once)
spawnsafe.uninstall()
spawnsafe.uninstall()
print(state() == before)
"""
    assert project.script(text).lines == ["True", "True True", "True True", "True"]


def test_get_context_patches_nothing(project):
    text = f"""{STATE}
with spawnsafe.get_context().Pool(1) as pool:
    print(pool.apply(lambda: 1), mp.get_start_method(allow_none=True))
after = state()
strip = lambda tables: [{{k: v for k, v in t.items() if k != "__slotnames__"}} for t in tables]
print(strip(after[0]) == strip(before[0]), after[1:] == before[1:])
"""
    assert project.script(text).lines == ["1 None", "True True"]


def test_uninstall_brings_back_stock_errors(project):
    result = project.script(
        """
        import multiprocessing as mp, pickle, spawnsafe
        if __name__ == "__main__":
            spawnsafe.install("spawn")
            with mp.Pool(1) as pool:
                print(pool.apply(lambda: 1))
            spawnsafe.uninstall()
            with mp.Pool(1) as pool:
                try:
                    pool.apply(lambda: 1)
                except (pickle.PicklingError, AttributeError):
                    print("refused")
        """
    )
    assert result.lines == ["1", "refused"]


def test_install_after_the_default_was_fixed(project):
    """A library has asked for the start method, and holds a context, before the install."""
    result = project.script(
        """
        import multiprocessing as mp, sys, spawnsafe
        mp.get_start_method()
        held = mp.get_context("fork") if sys.platform != "win32" else mp
        spawnsafe.install("spawn")
        value = "set late"
        for context in (mp, held):
            with context.Pool(1) as pool:
                print(pool.apply(lambda: (value, "spawnsafe._launch.worker" in sys.modules)))
        """
    )
    assert result.lines == ["('set late', True)"] * 2


def test_late_install_finds_earlier_changes_to_libraries(project):
    project.write(
        "site-packages/kit.py",
        """
        LIMIT = 1
        _verbose = False
        _registry = {}
        def enable_verbose():
            global _verbose
            _verbose = True
        def register(name, entry):
            _registry[name] = entry
        def report():
            return LIMIT, _verbose, sorted(_registry)
        """,
    )
    result = project.script(
        """
        import getpass, json, kit, spawnsafe
        kit.LIMIT = 5
        kit.enable_verbose()
        kit.register("by name", "module:Class")
        kit.register("by" + str(1), lambda: 1)
        getpass.getuser = lambda: "robot"
        json.JSONEncoder.default = lambda self, value: "odd"
        with spawnsafe.get_context().Pool(1) as pool:
            print(pool.apply(lambda: (kit.report(), getpass.getuser(), json.dumps({1}))))
        """,
        env={"PYTHONPATH": str(project.folder / "site-packages")},
    )
    assert result.lines == ["""((5, True, ['by name', 'by1']), 'robot', '"odd"')"""]


@posix_only
def test_workers_agree_on_hashes_under_install(project, method):
    result = project.script(
        f"""
        import multiprocessing as mp, spawnsafe
        spawnsafe.install({method!r})
        with mp.Pool(1) as one, mp.Pool(1) as other:
            print(one.apply(hash, ("a",)) == other.apply(hash, ("a",)))
        """
    )
    assert result.lines == ["True"]


@linux_only
def test_lock_of_the_default_context_works_under_real_fork(project):
    result = project.run(
        """
        import multiprocessing as mp
        queue = mp.Queue()
        process = mp.get_context("fork").Process(target=lambda: queue.put(lambda: 4))
        process.start()
        print(queue.get()())
        """,
        None,
    )
    assert result.lines == ["4"]


@pytest.mark.parametrize("function", [spawnsafe.install, spawnsafe.get_context])
def test_bad_method_is_refused(function):
    with pytest.raises(ValueError, match="unknown start method 'thread'"):
        function("thread")
    if WINDOWS:
        with pytest.raises(ValueError, match="does not exist on Windows"):
            function("forkserver")


CHOOSER = """
import multiprocessing
IS_WINDOWS, system = True, "darwin"

def by_platform():
    return multiprocessing.get_context("spawn" if IS_WINDOWS else "fork")

def by_system():
    if system == "darwin":
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("fork")

def by_device(cuda=True):
    return multiprocessing.get_context("spawn" if cuda else "fork")
"""


def test_library_that_settles_for_spawn_on_this_platform_gets_fork(project):
    """The program's own choice, and a library's for another reason, keep their stock meaning."""
    project.write("site-packages/chooser.py", CHOOSER)
    project.write("own.py", CHOOSER)
    text = """
        import sys; sys.path.append("site-packages")
        import chooser, own
        for choose in (chooser.by_platform, chooser.by_system, chooser.by_device, own.by_platform):
            print(choose().get_start_method())
    """
    like_macos = {"PYTHONPATH": str(ROOT / "tests" / "support" / "like_macos")}
    env = like_macos if sys.platform == "linux" else {}
    assert project.run(text, None, env=env).lines == ["fork", "fork", "spawn", "spawn"]

"""The first start compares the libraries with a fresh import, however spawnsafe has come on."""

import shutil
import sys
import zlib

import pytest
from harness import execute, linux_only, programs_beside, require, under

read_program = programs_beside(__file__)

PROGRAM = """
import multiprocessing, re, sys
sys.path.append("site-packages")
import kit
{change}
import spawnsafe
context = {context}
def look():
    return {look}
with context.Pool(1) as pool:
    print(look(), pool.apply(look), sep="\\n")
"""
CONTEXTS = {
    "run": "multiprocessing",
    "install": "spawnsafe.install('spawn') or multiprocessing",
    "get_context": "spawnsafe.get_context('spawn')",
}
# Each change, with an expression that shows it.
CHANGES = {
    "kit.current = kit.backends['exact']": "[b.name for b in (kit.current, *kit.order)]",
    "kit.order = kit.order[::-1]": "kit.order[0] is kit.backends['exact']",
    "stock = kit.scale; kit.scale = lambda x: stock(x) + 1": "kit.scale(1)",
    "Stock = kit.Backend; kit.Backend = None": "isinstance(kit.current, Stock), kit.Backend",
    "kit.pattern = re.compile('a', re.I)": "kit.pattern.flags",
    "kit.double = kit.multiplier(3)": "kit.double(1)",
    "kit.partial = type(kit.partial)(pow, 3)": "kit.partial(2)",
    "kit.options['limit'] = 1 << 34; del kit.options['old']": "kit.options",
    "next(iter(kit.members)).name = 'new'": "[member.name for member in kit.members]",
    "kit.marker = kit.SECOND": "kit.marker is kit.SECOND, kit.marker is kit.FIRST",
    "del kit.table['a', 1]": "kit.table",
    "kit.names['double'] = repr(kit.multiplier)": "kit.names['double']",
    "kit.options['note'] = 'the header is at 0x2000'": "kit.options['note']",
    "import tokenize; tokenize.tabsize = 3": "sys.modules['tokenize'].tabsize",
    "del kit.sys": "hasattr(kit, 'sys')",
}


@pytest.fixture
def run(project):
    project.write("site-packages/kit.py", read_program("kit"))

    def run(change="", look="kit.options", way="run", **env):
        text = PROGRAM.format(change=change, look=look, context=CONTEXTS[way])
        env = {"SPAWNSAFE_CACHE": str(project.folder / "cache"), **env}
        return (project.run if way == "run" else project.script)(text, env=env)

    return run


def count_imports(project):
    return len((project.folder / "site-packages" / "imports").read_text())


@pytest.mark.parametrize("way", CONTEXTS)
def test_each_way_in_carries_the_same_changes(run, way):
    look = ", ".join(f"({expression})" for expression in CHANGES.values())
    in_parent, in_worker = run("\n".join(CHANGES), look, way).lines
    assert in_worker == in_parent


@pytest.mark.parametrize("way", CONTEXTS)
def test_what_belongs_to_one_process_is_not_taken_for_a_change(run, way):
    assert run("", "kit.is_whole()", way).lines == [str([True] * 5)] * 2


@pytest.mark.skipif(not shutil.which("setarch"), reason="needs setarch")
def test_addresses_are_noise_where_each_process_has_the_same_layout(project):
    require("numpy")
    if execute(["setarch", "-R", "true"], project.folder).status:
        pytest.skip("this system does not let a process turn off address randomisation")
    project.write("main.py", "import multiprocessing, numpy\nmultiprocessing.Pool(1).apply(int)")
    command = ["setarch", "-R", sys.executable, *under("spawn"), "main.py"]
    env = {"SPAWNSAFE_CACHE": str(project.folder / "cache")}
    assert execute(command, project.folder, env=env).lines == []


def test_library_that_is_imported_between_two_starts_with_no_hook(run, project):
    project.write("site-packages/other.py", "options = {'level': 1}")
    change = "import spawnsafe; spawnsafe.get_context('spawn').Pool(1).terminate()\n"
    change += "import other; other.options['level'] = 2"
    assert run(change, "other.options", "get_context").lines == ["{'level': 2}"] * 2


def test_attribute_that_changes_after_a_denied_one_is_carried(run):
    change = "from spawnsafe._libraries.paths import deny; deny('a cache', 'kit', 'Backend.memo')\n"
    change += "kit.current.memo = 1; multiprocessing.Pool(1).terminate(); kit.current.name = 'new'"
    lines = run(change, "kit.current.name, hasattr(kit.current, 'memo')").lines
    assert lines == ["('new', True)", "('new', False)"]


def test_second_run_makes_no_fresh_import_and_the_cache_has_no_secret(run, project):
    for expected in (4, 6):  # By the parent and its worker, and at first two fresh imports.
        assert run(KIT_TOKEN="hunter2-hunter2").lines
        assert count_imports(project) == expected
    (kept,) = (project.folder / "cache").iterdir()
    contents = kept.read_bytes()
    second = 16 + int.from_bytes(contents[:4], "little")  # Each record has a header of eight bytes.
    records = zlib.decompress(contents[8:]) + zlib.decompress(contents[second:])
    assert b"token" in records
    assert b"hunter2" not in records
    # Each worker has left its own, as it runs no finaliser.
    assert len(list((project.folder / "site-packages").glob("scratch*"))) == 2


@pytest.mark.parametrize(
    ("listing", "variable", "is_kept"),
    [
        ("import tqdm", "RUN_NAME", True),
        ("import tqdm", "TQDM_NCOLS", False),
        ("dict(os.environ)", "RUN_NAME", False),
    ],
)
def test_which_variables_count_for_an_import_that_lists_them(
    run, project, listing, variable, is_kept
):
    require("tqdm")
    project.write("site-packages/kit.py", f"{read_program('kit')}\n{listing}")
    for value in ("80", "90"):
        assert run(**{variable: value}).lines
    assert count_imports(project) == (6 if is_kept else 8)


@pytest.mark.parametrize("cause", ["variable", "file", "damage"])
def test_outdated_cache_does_not_hide_a_change_back_to_what_it_has(run, project, cause):
    assert run().lines
    (kept,) = (project.folder / "cache").iterdir()
    if cause == "file":
        project.write("kit.cfg", "")
    elif cause == "damage":
        kept.write_bytes(kept.read_bytes()[:-1000] + bytes(1000))
    env = {"KIT_MODE": "fancy"} if cause == "variable" else {}
    in_parent, in_worker = run("kit.options.update(mode='plain', has_file=False)", **env).lines
    assert in_worker == in_parent
    assert count_imports(project) == 8


def test_cache_that_cannot_be_written_costs_only_time(run, project):
    project.write("cache", "a file")
    in_parent, in_worker = run("kit.options['mode'] = 'mine'").lines
    assert in_worker == in_parent


def test_fresh_import_that_dies_gives_a_warning_and_the_worker_starts(run, project):
    dies = "if 'spawnsafe._launch.fresh_import' in sys.modules:\n    os._exit(3)\n"
    project.write("site-packages/kit.py", f"import os, sys\n{dies}options = 1")
    result = run()
    assert (result.status, result.out) == (0, "1\n1\n")
    assert "cannot be compared with a fresh import" in result.err


@linux_only
def test_thread_that_takes_a_fresh_imports_signal_causes_no_hang(project):
    assert project.run(read_program("thread_takes_sigchld")).lines == ["taken", "done"]


@linux_only
def test_program_gets_no_signal_for_the_fresh_imports(run):
    change = "import signal; ends = []; signal.signal(signal.SIGCHLD, lambda *_: ends.append(1))"
    assert run(change, "ends").lines == ["[]"] * 2


def test_library_may_start_a_process_as_it_is_imported(run, project):
    starts = "import multiprocessing as mp\nif mp.parent_process() is None:\n"
    starts += "    worker = mp.Process(target=int)\n    worker.start()\n    worker.join()\n"
    project.write("site-packages/kit.py", f"{starts}    del worker\noptions = {{}}")
    assert run("kit.options['a'] = 1").lines == ["{'a': 1}"] * 2

"""What a program can notice of a copy: a set's order, a NaN's identity, an id, a class."""

import hashlib

import pytest
from harness import programs_beside, require, under

read_program = programs_beside(__file__)

IN_POOL = """
import multiprocessing, spawnsafe
{before}
def look():
    return {look}
if __name__ == "__main__":
    {made}
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(look))
"""


def test_sets_keep_their_tables(project, method):
    functions = "".join(f"def f{n}(): pass\n" for n in range(220))
    codes = "class Kind:\n    CODES = frozenset({*range(0, 400, 8)} - {*range(40, 360)})\n"
    project.write("many_definitions.py", functions + codes)
    assert project.run(read_program("sets"), method).lines == ["True"]


@pytest.mark.parametrize("depth", ["1", "30000"])
def test_nans_keep_their_identities(project, depth):
    project.write("main.py", read_program("nans"))
    expected = ["own", "math's", "math's", "own"], True
    assert project.python(*under("spawn"), "main.py", depth).lines == [str(expected)]


@pytest.mark.parametrize(
    ("members", "look", "warns"),
    [
        ("object(), object()", "len(list(jobs))", True),
        ("object(), object()", "len(jobs)", False),
        ("1, 2", "len(list(jobs))", False),
    ],
)
def test_order_that_cannot_be_kept_is_named_if_it_is_taken(project, members, look, warns):
    result = project.run(IN_POOL.format(before="", made=f"jobs = {{{members}}}", look=look))
    assert result.out == "2\n"
    assert ("jobs is a set whose order" in result.err) == warns


@pytest.mark.parametrize(("seed", "warns"), [("random", True), ("7", False), ("0", False)])
def test_hash_of_a_string_is_named_if_the_seeds_differ(project, seed, warns):
    before = "import os; os.environ['PYTHONHASHSEED'] = os.environ['LATER']"
    made = "spawnsafe.install('spawn'); here = hash('a')"
    text = IN_POOL.format(before=before, made=made, look="hash('a') == here")
    result = project.script(text, env={"PYTHONHASHSEED": seed, "LATER": "7" if warns else seed})
    assert result.out == f"{not warns}\n"
    assert ("hash() of a string is not the same" in result.err) == warns


def test_ids_come_back_as_the_parents(project, method):
    text = """
        nodes = [[n] for n in range(3)]
        parents = {id(b): id(a) for a, b in zip(nodes, nodes[1:])}
        def up(key):
            return {"padding": bytes(200_000), "up": (parents[key], id(nodes[0]))}
        if __name__ == "__main__":
            with context.Pool(1) as pool:
                print(pool.apply(up, [id(nodes[2])])["up"] == (id(nodes[1]), id(nodes[0])))
    """
    assert project.by(method, text).lines == ["True"]


def test_placeholder_has_its_originals_class(project):
    look = "isinstance(rows, types.GeneratorType), isinstance(rows, list), repr(rows)[:12]"
    made = "rows = (n for n in 'ab'); next(rows)"
    text = IN_POOL.format(before="import types", made=made, look=look)
    assert project.run(text).lines == ["(True, False, '<not carried')"]


def test_remade_object_is_made_once_on_first_use(project, way):
    if way == "stock_spawn":
        pytest.skip("it has no snapshot")
    expected = "HASH", hashlib.sha256(b"saltx").hexdigest()[:8], 6, "added"
    assert project.by(way, read_program("remade")).lines == [str(expected)]
    made = [line.split()[0] for line in (project.folder / "made").read_text().splitlines()]
    assert made == ["digest", "unused", *["digest"] * (way != "fork")]


def test_remade_keeps_nothing_alive(project):
    text = """
        import spawnsafe, weakref
        class Handle:
            pass
        print(weakref.ref(spawnsafe.remade(Handle))())
        spawnsafe.remade(Handle())
    """
    result = project.script(text)
    assert result.out == "None\n"
    assert "TypeError: remade() takes a class or function" in result.err


def test_line_that_the_error_gives_is_the_cure(project):
    require("pyarrow")
    made = "sink = pyarrow.MockOutputStream()"
    text = IN_POOL.format(before="import pyarrow", made=made, look="sink.write(b'abc')")
    line = project.run(text).err.rpartition("its own, write: ")[2].splitlines()[0]
    assert line == "sink = spawnsafe.remade(pyarrow.MockOutputStream)"
    assert project.run(text.replace(made, line)).lines == ["3"]


@pytest.mark.parametrize("fails", [False, True])
def test_library_ships_its_own_adapter(project, fails):
    adapter = f"""
        import spawnsafe
        state = []
        def register():
            assert not {fails}, "broken"
            spawnsafe.register_adapter("kit", lambda: 5, state.append)
    """
    project.write("site-packages/kit.py", adapter)
    points = "[spawnsafe.adapters]\nkit = kit:register\nabsent = absent:register\n"
    project.write("site-packages/kit-1.dist-info/entry_points.txt", points)
    before = "import sys; sys.path.append('site-packages'); import kit"
    result = project.run(IN_POOL.format(before=before, made="", look="kit.state"))
    assert result.out == ("[]\n" if fails else "[5]\n")
    assert ("kit:register, raised AssertionError: broken" in result.err) == fails
    assert "absent" not in result.err


def test_setter_that_was_called_before_the_install_is_repeated_or_named(project):
    require("lxml")
    setting = "etree.set_default_parser(etree.XMLParser(remove_comments=True))"
    imports, install = "from lxml import etree", "spawnsafe.install('spawn')"
    look = "len(etree.fromstring('<a><!-- b --></a>'))"
    at_top = IN_POOL.format(before=f"{imports}; {setting}", made=install, look=look)
    assert project.script(at_top).lines == ["0"]
    guarded = IN_POOL.format(before=imports, made=f"{setting}; {install}", look=look)
    assert "lxml.etree.set_default_parser may have changed a setting" in project.script(guarded).err


def test_switch_interval_is_short_only_during_a_start(project):
    before = """
import sys, threading, time
class Probe:
    def __reduce__(self):
        print(sys.getswitchinterval() < 1e-4)
        return int, ()
import copyreg; copyreg.pickle(Probe, Probe.__reduce__)
threading.Thread(target=time.sleep, args=[99], daemon=True).start()
"""
    made = "import atexit; atexit.register(lambda: print(sys.getswitchinterval())); probe = Probe()"
    made += "; probe.rows = (n for n in 'ab'); next(probe.rows)"
    *during, worker, after = project.run(
        IN_POOL.format(before=before, made=made, look="sys.getswitchinterval()")
    ).lines
    assert (set(during), worker, after) == ({"True"}, "0.005", "0.005")

"""`spawnsafe.pickle`: what a file holds, what it refuses, and what another Python makes of it."""

import argparse
import collections
import dataclasses
import fractions
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
from harness import ROOT, programs_beside, require

import spawnsafe.pickle

read_program = programs_beside(__file__)

SAVED = ROOT / "tests" / "saved"
LOAD = "import pickle; loaded = pickle.load(open('out.pkl', 'rb'))\n"


def saved_by(project, text):
    """Save a script's `obj`, and remove the script."""
    project.write("save.py", text)
    with (project.folder / "save.py").open("a") as script:
        script.write("\nimport spawnsafe; spawnsafe.save(obj, 'out.pkl')\n")
    result = project.python("save.py")
    (project.folder / "save.py").unlink()
    return result


def test_samples_from_every_python_and_from_windows(project):
    """These were saved by released versions. They must load for ever, and never be made again."""
    samples = sorted(SAVED.glob("format-*/*.pkl"))
    assert len(samples) >= 6
    assert project.python(SAVED / "judge.py", *samples).lines == ["ok"] * len(samples)


def test_private_names_that_the_first_release_wrote_still_load(project):
    """The file has a dataclass that was loaded and saved again, a context and an explanation."""
    shutil.copy(SAVED / "format-1" / "private-names.pickle", project.folder)
    result = project.script(read_program("private_names"))
    assert result.lines == ["Row(x=1, y=5) spawn rows[0]"]


def test_loaded_dataclass_with_slots_is_saved_again_with_only_the_stored_names(project):
    project.write("save.py", read_program("slots_dataclass"))
    assert project.python("save.py").lines == []
    again = "import spawnsafe; spawnsafe.save(spawnsafe.load('first.pkl'), 'again.pkl')"
    assert project.script(again).lines == []
    names = re.findall(rb"spawnsafe\.[\w.]*", (project.folder / "again.pkl").read_bytes())
    assert set(names) == {b"spawnsafe._stored"}


def test_a_new_sample_loads_where_its_script_is_missing(project):
    shutil.copy(SAVED / "maker.py", project.folder)
    assert project.python("maker.py", "new.pkl").lines == []
    (project.folder / "maker.py").unlink()
    assert project.python(SAVED / "judge.py", "new.pkl").lines == ["ok"]
    names = set(re.findall(rb"spawnsafe[\w.]*", (project.folder / "new.pkl").read_bytes()))
    assert {name for name in names if b"." in name} == {b"spawnsafe._stored"}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_what_pickle_can_save_stays_its_very_bytes(protocol):
    shared = [1.5, "a"]
    obj = [shared, shared, json.dumps, len, fractions.Fraction(1, 3), argparse.Namespace(a=1)]
    obj += [collections.Counter("aab").most_common, Path("a"), ValueError("no"), type(None)]
    assert spawnsafe.pickle.dumps(obj, protocol) == pickle.dumps(obj, protocol)
    assert spawnsafe.pickle.loads(spawnsafe.pickle.dumps(lambda: shared, protocol))() == shared


def test_in_the_process_that_saved_it_a_class_is_the_same_and_is_not_changed():
    @dataclasses.dataclass
    class Point:
        x: int
        scale = 1

    saved = spawnsafe.pickle.dumps(Point(1))
    Point.scale = 2
    assert (spawnsafe.pickle.loads(saved), Point.scale) == (Point(1), 2)


def test_a_pickler_can_be_subclassed_and_used_again(tmp_path):
    class Saving(spawnsafe.pickle.Pickler):
        def persistent_id(self, obj):
            return "folder" if obj is tmp_path else None

    class Loading(spawnsafe.pickle.Unpickler):
        def persistent_load(self, name):
            return name

    values = [1]
    function = lambda: (tmp_path, values)  # noqa: E731
    with (tmp_path / "two").open("w+b") as file:
        pickler = Saving(file)
        for values in ([1], [2]):  # noqa: B007
            pickler.dump(function)
            pickler.clear_memo()
        file.seek(0)
        assert [Loading(file).load()() for _ in range(2)] == [("folder", [1]), ("folder", [2])]


def test_the_loaders_modules_stay_as_they_are(project):
    project.write("helper.py", "RATE, NONE = 1, object()\ndef make(): return lambda: (RATE, NONE)")
    project.write("by-path.py", "A, B = 4, (n for n in 'b')\ndef read(): return A")
    text = read_program("loaders_modules_stay_they")
    assert saved_by(project, text).lines == []
    assert b"not named" not in (project.folder / "out.pkl").read_bytes()
    text = "print(loaded[0]() == (2, helper.NONE), loaded[1](), loaded[2] is helper.make)\n"
    text += "print(helper.RATE, SHIFT, 'job' in sys.modules)"
    lines = project.script(f"import helper, sys; SHIFT = 0\n{LOAD}{text}").lines
    assert lines == ["True 7 True", "1 0 False"]


def test_classes_of_attrs_and_pydantic(project):
    require("attrs", "pydantic")
    text = read_program("classes_attrs_pydantic")
    assert saved_by(project, text).lines == []
    text = "print(*loaded, type(loaded[0])(2), type(loaded[1])(count='2'))"
    assert project.script(LOAD + text).lines == ["Box(size=2) count=2 Box(size=4) count=4"]


def test_nothing_that_was_written_is_taken_for_generated(project):
    source = read_program("nothing_was_written_taken")
    assert (
        saved_by(project, f"import dataclasses, enum; exec({source!r}); obj = Point, Mode").lines
        == []
    )
    assert project.script(LOAD + "print(loaded[0](1), loaded[1].FAST._speed)").lines == ["at 2 9"]


def test_what_cannot_be_saved_raises_with_its_path(project):
    text = read_program("what_cannot_be_saved")
    result = saved_by(project, text)
    last = result.err.rpartition("PicklingError: ")[2]
    paths = {"obj[0].rows", "obj[1].<global database>", "obj[2].<closure lock>", "obj[3]"}
    assert set(re.findall(r"^(.+) cannot be saved\.$", last, re.MULTILINE)) == paths, result.err
    assert list(project.folder.iterdir()) == []


@pytest.mark.parametrize(
    "making",
    [
        "obj = eval('lambda: 1 + 1')",
        "def obj(): return 2\nopen(__file__, 'w').write('def obj(): return 3')",
        "def obj():\n    n = 2\n    if not n:\n        pass\n        n = 3\n    return n\n"
        "text = open(__file__).read().replace('    n = 3', 'n = 3')\n"
        "open(__file__, 'w').write(text)",
    ],
    ids=["no source", "edited", "indented otherwise"],
)
def test_without_matching_source_only_the_same_python_loads(project, making):
    assert saved_by(project, making).lines == []
    assert project.script(LOAD + "print(loaded())").lines == ["2"]
    other = "import importlib.util; importlib.util.MAGIC_NUMBER = b'else'\n"
    assert "with no source" in project.script(other + LOAD).err.splitlines()[-1]


def test_bytecode_of_a_real_other_python_is_refused(project):
    errors = []
    for sample in sorted(SAVED.glob("format-1/*.bytecode")):
        try:
            assert spawnsafe.load(sample)() == 2
        except pickle.UnpicklingError as error:
            errors.append(str(error))
    assert len(errors) in (1, 2)
    assert all("Load it with the Python that saved it" in error for error in errors)


def test_lines_that_have_only_moved_keep_their_source(project):
    text = (
        "def obj(): return 2\ntext = open(__file__).read(); open(__file__, 'w').write('\\n' + text)"
    )
    assert saved_by(project, text).lines == []
    assert b"bytecode" not in (project.folder / "out.pkl").read_bytes()


@pytest.mark.slow
def test_torch_save_and_plain_torch_load(project):
    require("torch")
    text = read_program("torch_save_plain_torch")
    expected = project.script(text).lines
    text = read_program("torch_save_plain_torch_2")
    assert project.script(text).lines == expected


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("pickle.dump(lambda: 1, io.BytesIO())", "spawnsafe.pickle.dump(obj, file), saves lambdas"),
        ("pickle.dumps(threading.Lock())", "names the path of each part"),
        ("import torch; torch.save(lambda: 1, 'a.pt')", "pickle_module=spawnsafe.pickle"),
        ("pickle.dumps(1) + 'pickle'.nothing", None),
        ("import spawnsafe; spawnsafe.save(threading.Lock(), 'a')", None),
    ],
)
def test_under_run_a_failed_save_is_followed_by_the_way_out(project, call, words):
    require(*["torch"] * ("torch" in call))
    result = project.run(f"import io, pickle, threading\n{call}")
    last = result.err.splitlines()[-1]
    assert (result.status, last.startswith("spawnsafe: ")) == (1, words is not None)
    assert words is None or words in last

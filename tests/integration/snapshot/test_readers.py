"""Readers that are opened again, objects with a compiled base, and errors from compiled code."""

import pytest
from harness import linux_only, posix_only, programs_beside, require

read_program = programs_beside(__file__)


@linux_only
@pytest.mark.slow
def test_reader_opens_its_file_on_first_use_and_only_if_that_is_unchanged(project):
    require("soundfile", "rasterio", "cv2", "h5py", "lmdb", "pyarrow", "safetensors", "PIL")
    require("duckdb", "sqlalchemy")
    first, *lines = project.run(read_program("changed_files")).lines
    assert first == "open at the start: []"
    assert len(lines) == 2 * 4 * 11
    unexpected = {line for line in lines if line.split()[1] != line.split(maxsplit=3)[3]}
    # A database may be written in place, which a forked worker sees too. LMDB and DuckDB are not
    # recorded as they open a file, so they are compared with the file as the snapshot finds it.
    assert unexpected == {
        *("before changed a.db kept", "after changed a.db kept"),
        *("before changed a.mdb kept", "before changed a.duckdb kept"),
    }


def test_writer_is_refused_and_its_file_left_alone(project):
    require("soundfile", "pyarrow")
    sound, table, files = project.run(read_program("writers")).lines
    assert sound.startswith("recorder.sound did not reach this worker.")
    assert table.startswith("recorder.table did not reach this worker.")
    assert "open for writing" in sound
    assert "open for writing" in table
    assert files == "[0.5] 4"


@posix_only
def test_register_reader(project, method):
    assert project.run(read_program("own_reader"), method).lines == [
        "True first",
        "opening a.bin",
        "[b'bb', b'cc'] True",
        "args[2] cannot be opened again in this worker. True",
    ]


def test_register_reader_checks_its_arguments():
    import spawnsafe

    with pytest.raises(TypeError, match="takes a class and two functions"):
        spawnsafe.register_reader("soundfile.SoundFile", print, print)


@posix_only
def test_readers_whose_opening_was_not_recorded(project):
    require("soundfile", "cv2", "h5py", "lmdb")
    project.write("main.py", read_program("unrecorded"))
    kept, replaced, clahe, sift, *stores = project.python("main.py").lines
    assert (kept, clahe, stores) == ("[0.5]", "3.0", ["[1 2]", "b'value'"])
    assert "b.wav has been replaced" in replaced
    assert "did not see it being made" in sift


def test_compiled_part_raises_and_methods_are_tasks(project):
    require("PySide6", "pyarrow")
    assert project.run(read_program("compiled_bases")).lines == [
        *["args[0] reached this worker without its compiled part."] * 3,
        "args[1] reached this worker without its compiled part.",
        "args[0].clicked did not reach this worker.",
        "args[0].timer reached this worker without its compiled part.",
        "7",
        "[4, 8] self.timer did not reach this worker.",
        "12",
    ]


def test_error_from_compiled_code_names_the_placeholder(project):
    result = project.run(read_program("compiled_call"))
    assert result.out == "True\nFalse\nTrue\n"
    assert "must be str or a tuple of str, not Placeholder" in result.err
    for part in ("NotCarriedError: self.rows did not reach", "running generator", "Create it in"):
        assert part in result.err


@linux_only
@pytest.mark.slow
def test_each_loader_worker_opens_its_own_reader_in_every_epoch(project, method):
    require("torch", "soundfile")
    epochs = [str([(n + step, 2) for step in (0, 0, 1, 1)]) for n in (0, 10, 20)]
    assert project.run(read_program("loader"), method).lines == [*epochs, "True"]

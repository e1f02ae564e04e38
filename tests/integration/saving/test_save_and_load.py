"""`save` and `load`: the earlier file is never harmed, and a bad file gets a clear error."""

import os
import pickle
import random
import stat
import subprocess
import sys
import threading
import time
import zipfile

import pytest
from harness import posix_only, programs_beside, require

import spawnsafe

read_program = programs_beside(__file__)

SAVING = read_program("saving")


def test_a_save_that_is_killed_never_harms_the_earlier_file(project):
    project.write("main.py", SAVING)
    pauses = random.Random(1)
    for _ in range(int(os.environ.get("KILLS", 8))):
        command = [sys.executable, "main.py"]
        with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE) as saver:
            saver.stdout.readline()
            time.sleep(pauses.uniform(0, 0.03))
            saver.kill()
        n, blocks, function = spawnsafe.load(project.folder / "state")
        assert (function(), blocks) == (n, [bytes([n % 256]) * 100_000] * 20)


def test_a_failed_save_leaves_the_earlier_file_and_no_other(tmp_path):
    spawnsafe.save("earlier", tmp_path / "state")
    with pytest.raises(pickle.PicklingError, match=r"obj\[1\] cannot be saved"):
        spawnsafe.save([bytes(1_000_000), threading.Lock()], tmp_path / "state")
    assert (os.listdir(tmp_path), spawnsafe.load(tmp_path / "state")) == (["state"], "earlier")


@posix_only
def test_a_full_disk_does_too(project):
    spawnsafe.save("earlier", project.folder / "state")
    text = read_program("full_disk_does_too")
    assert "File too large" in project.script(text).err.splitlines()[-1]
    assert sorted(os.listdir(project.folder)) == ["main.py", "state"]
    assert spawnsafe.load(project.folder / "state") == "earlier"


@pytest.mark.slow
@posix_only
def test_a_full_disk_is_named_in_torchs_container_too(project):
    require("torch")
    text = read_program("full_disk_does_too").replace("bytes(", "__import__('torch').ones(")
    assert "File too large" in project.script(text).err.splitlines()[-1]
    assert os.listdir(project.folder) == ["main.py"]


@posix_only
def test_links_and_permissions_are_kept(tmp_path):
    spawnsafe.save(1, tmp_path / "real")
    (tmp_path / "real").chmod(0o660)
    (tmp_path / "link").symlink_to("real")
    spawnsafe.save(2, str(tmp_path / "link"))
    assert (tmp_path / "link").is_symlink() and spawnsafe.load(tmp_path / "real") == 2
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o660


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing.{1,2}state'"):
        spawnsafe.save(1, tmp_path / "missing" / "state")


def test_every_truncation_is_told(tmp_path):
    spawnsafe.save({"a.b.c": lambda: "x." * 3}, tmp_path / "state")
    whole = (tmp_path / "state").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(pickle.UnpicklingError, match=r"cut cannot be loaded.*truncated"):
            spawnsafe.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"weights, as text.", "not a file that spawnsafe saved"),
        (b"\x80\x0f.", "needs a newer Python"),
        (b"PK\x03\x04" + bytes(99), "truncated or damaged archive"),
        (
            b"\x80\x02cspawnsafe._stored\nbuild\nK\x02U\x04cell\x86R.",
            "a newer spawnsafe, in format 2",
        ),
        (b"\x80\x02cspawnsafe._stored\nbuild\nK\x01U\x04what\x86R.", "damaged"),
    ],
)
def test_a_foreign_or_newer_file(tmp_path, contents, words):
    (tmp_path / "state").write_bytes(contents)
    with pytest.raises(pickle.UnpicklingError, match=words):
        spawnsafe.load(tmp_path / "state")


def test_another_kind_of_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "state", "w") as archive:
        archive.writestr("a.npy", "")
    with pytest.raises(pickle.UnpicklingError, match="not one that spawnsafe or torch saved"):
        spawnsafe.load(tmp_path / "state")

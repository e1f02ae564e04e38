"""The one answer to "is this the user's code?"."""

import json

import pytest

from spawnsafe._inspect.ownership import is_library_file


@pytest.mark.parametrize(
    ("name", "path", "is_library"),
    [
        ("train", "project/train.py", False),
        ("lab.data", "project/src/lab/data.py", False),
        ("kit", "venv/lib/site-packages/kit/__init__.py", True),
        ("kit", "usr/lib/dist-packages/kit.py", True),
        ("debugpy.server.api", "extensions/bundled/libs/debugpy/server/api.py", True),
        ("_pydevd_bundle.pydevd_comm", "helpers/pydev/_pydevd_bundle/pydevd_comm.py", True),
        ("pydevice", "project/pydevice.py", False),
        ("messages_pb2", "project/messages_pb2.py", True),
    ],
)
def test_place_of_the_file_decides(tmp_path, name, path, is_library):
    assert is_library_file(name, str(tmp_path / path)) == is_library


def test_standard_library_is_a_library():
    assert is_library_file("json", json.__file__)


def test_package_that_pip_put_in_a_target_folder_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "kit-1.0.dist-info").mkdir()
    (tmp_path / "kit-1.0.dist-info" / "RECORD").write_text("kit/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_library_file("kit", str(tmp_path / "kit" / "__init__.py"))
    assert not is_library_file("train", str(tmp_path / "train.py"))

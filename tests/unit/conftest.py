import importlib.util
import os
import sys

import pytest

from spawnsafe._inspect import ownership


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Give a function that imports some source as `job`, the only module of the user's."""

    def load(source):
        path = tmp_path / "job.py"
        path.write_text(source)
        os.utime(path, (0, 0))  # A file that is newer than the process counts as edited.
        spec = importlib.util.spec_from_file_location("job", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "job", module)
        monkeypatch.setattr(ownership, "user_modules", lambda: {"job": module})
        spec.loader.exec_module(module)
        return module

    return load

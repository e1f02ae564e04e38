"""The one answer to "is this line under the main guard?"."""

import pytest

from spawnsafe._inspect.source_files import source_at

# The last line of each is the one that is asked about.
PROGRAMS = [
    ('if __name__ == "__main__":\n    work()', True),
    ('if __name__ == "__main__" and not quiet:\n    work()', True),
    ('IS_MAIN = __name__ == "__main__"\nif IS_MAIN:\n    work()', True),
    ('def main():\n    if __name__ != "__main__":\n        return\n    work()', True),
    ('if __name__ == "__main__":\n    pass\nelse:\n    work()', False),
    ('if __name__ in ("__main__", "__mp_main__"):\n    work()', False),
    ("if ready:\n    work()", False),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("text", "is_guarded"), PROGRAMS)
def test_main_guard(tmp_path, text, is_guarded, encoding):
    path = tmp_path / "main.py"
    path.write_text(text, encoding, newline="\r\n")
    assert source_at(str(path)).is_guarded(text.count("\n") + 1) == is_guarded

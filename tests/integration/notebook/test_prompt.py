"""Programs with no file: Python's prompt, `-c`, and a script on stdin."""

import sys

import pytest
from harness import programs_beside, under

read_program = programs_beside(__file__)

PROGRAM = read_program("program")
INSTALL = "import spawnsafe; spawnsafe.install('spawn')\n"
EXPECTED = ["got (3, 2)", "got (3, 10)"]


@pytest.mark.parametrize("prefix", [[], [*under("spawn"), sys.executable]], ids=["install", "run"])
@pytest.mark.parametrize("options", [["-i"], ["-"], ["-c"]], ids=str)
def test_program_without_a_file(project, prefix, options):
    text = PROGRAM if prefix else INSTALL + PROGRAM
    given = [text] if options == ["-c"] else []
    result = project.python(*prefix, *options, *given, stdin=text.encode())
    assert (result.status, result.out.splitlines()) == (0, EXPECTED), result.err
    assert "Traceback" not in result.err


def test_prompt_remembers_what_was_done_to_libraries(project):
    """The statement that made the change is gone by the time of the pool."""
    text = INSTALL + "import multiprocessing as mp, re, textwrap\n"
    text += "textwrap.TextWrapper.wordsep_re = re.compile('(_)')\n"
    text += "wrap = textwrap.wrap\npool = mp.Pool(1)\nprint(pool.apply(wrap, ('aa_bbb', 5)))\n"
    assert project.python("-i", stdin=text.encode()).out == "['aa_', 'bbb']\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older ones keep no such source")
def test_traceback_shows_the_typed_source(project):
    text = INSTALL + PROGRAM + "mp.Pool(1).apply(fail, (Point(),))\n"
    assert "return point.size / 0" in project.python("-i", stdin=text.encode()).err

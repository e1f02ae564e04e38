"""Each program drives a released package, and prints what it prints under stock fork.

A line `# needs: a, b` names its packages. One that asks for spawn by name has a line
`# oracle: a -> b`, by which its text becomes that of its twin for fork.
"""

import re
from pathlib import Path

import pytest
from harness import METHODS, linux_only, require, under
from test_parity import FORK, NO_FORK

PROGRAMS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.nemo] * path.stem.startswith("nemo"))
    for path in sorted(Path(__file__).with_name("programs").glob("*.py"))
]


@linux_only
@pytest.mark.timeout(900)
@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_fork(project, program):
    text = program.read_text(encoding="utf-8")
    require(*re.search(r"^# needs: (.+)$", text, re.MULTILINE)[1].split(", "))

    def run(name, text, hook, *prefix):
        place = type(project)(project.write(f"{name}/main.py", text).parent)
        site = project.write(f"{name}-site/sitecustomize.py", hook).parent
        result = place.python(*prefix, "main.py", env={"PYTHONPATH": str(site)})
        assert result.status == 0, f"{name}: {result.err}"
        return result

    swap = re.search(r"^# oracle: (.+) -> (.+)$", text, re.MULTILINE)
    expected = run("fork", text.replace(*swap.groups()) if swap else text, FORK).out
    assert expected
    for method in METHODS:
        result = run(method, text, NO_FORK, *under(method))
        assert result.out == expected, f"{method}: {result.err}"
        assert "spawnsafe" not in result.err

"""Each program drives a released package, and prints what it prints under stock fork.

A line `# needs: a, b` names its packages. With `# arguments: a, b -> c`, it runs once with `a`
and once with `b`, for which the run under fork gets `c`. With `# warns: x`, the library's
global `x` is known to stay behind, with a warning. Otherwise nothing may be warned of.
"""

import re
from pathlib import Path

import pytest
from harness import METHODS, linux_only, require, under
from parity_cases import FORK, NO_FORK


def listed(label, text):
    return "".join(re.findall(rf"^# {label}: (.+)$", text, re.MULTILINE)).split(", ")


def cases():
    for path in sorted(Path(__file__).with_name("programs").glob("*.py")):
        text = path.read_text(encoding="utf-8")
        marks = [pytest.mark.nemo] if "nemo" in listed("needs", text) else []
        for entry in listed("arguments", text):
            words = entry.split()
            yield pytest.param(text, words, id="-".join([path.stem, *words[:1]]), marks=marks)


@linux_only
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("text", "words"), list(cases()))
def test_matches_fork(project, text, words):
    require(*listed("needs", text))

    def run(name, hook, *arguments):
        place = type(project)(project.write(f"{name}/main.py", text).parent)
        site = project.write(f"{name}-site/sitecustomize.py", hook).parent
        result = place.python(*arguments, env={"PYTHONPATH": str(site)})
        assert result.status == 0, f"{name}: {result.err}"
        return result

    expected = run("fork", FORK, "main.py", *words[-1:]).out
    assert expected
    for method in METHODS:
        result = run(method, NO_FORK, *under(method), "main.py", *words[:1])
        assert result.out == expected, f"{method}: {result.err}"
        warned = set(re.findall(r"NotCarriedWarning: (\S+)", result.err))
        assert warned == set(listed("warns", text)) - {""}, result.err
        assert warned or "spawnsafe" not in result.err

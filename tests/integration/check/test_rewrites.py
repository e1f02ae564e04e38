"""Applied as it is written, a finding's rewrite makes the program right under stock spawn."""

import ast
import textwrap

import pytest
from checking import check, stock
from harness import programs_beside

read_program = programs_beside(__file__)

PROGRAMS = {
    "lambda": read_program("lambda"),
    "closure": read_program("closure"),
    "decorated": read_program("decorated"),
    "namedtuple": read_program("namedtuple"),
    "namedtuple in a class": read_program("namedtuple_class"),
    "global": read_program("global"),
    "context variable": read_program("context_variable"),
    "registry": read_program("registry"),
}
START = "import collections\nfrom multiprocessing import Pool\n"
END = '\nif __name__ == "__main__":\n    main(2)\n'


def applied(text, finding):
    rewrite, lines = finding["rewrite"], text.splitlines(keepends=True)
    if finding["code"].startswith("SS2"):
        assert "give the pool these arguments" in rewrite["text"]
        text = text.replace("Pool(1)", f"Pool(1, {rewrite['use']})")
    else:
        kinds = ast.Lambda if finding["code"] == "SS101" else (ast.FunctionDef, ast.Assign)
        nodes = (node for node in ast.walk(ast.parse(text)) if isinstance(node, kinds))
        old = next(node for node in nodes if node.lineno == finding["line"])
        start, end = lines[old.lineno - 1], lines[old.end_lineno - 1]
        first = min(node.lineno for node in (old, *getattr(old, "decorator_list", ())))
        new = start[: old.col_offset] + rewrite["use"] + end[old.end_col_offset :]
        text = "".join([*lines[: first - 1], new, *lines[old.end_lineno :]])
    return text.replace(START, f"{START}{rewrite['define'] or ''}\n")


@pytest.mark.parametrize("name", PROGRAMS)
def test_rewrite(project, name):
    text = START + textwrap.dedent(PROGRAMS[name]) + END
    (finding,) = check(project, text=text)
    assert stock(project, "spawn").out != "[11]\n"
    assert check(project, text=applied(text, finding)) == []
    assert stock(project, "spawn").lines == ["[11]"]

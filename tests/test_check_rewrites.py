"""Applied as it is written, a finding's rewrite makes the program right under stock spawn."""

import ast
import textwrap

import pytest
from checking import check, stock

PROGRAMS = {
    "lambda": """
        def main(scale):
            with Pool(1) as pool:
                for shift in [3]:
                    print(pool.map(lambda n, shift=shift, sign=1: sign * n * scale + shift, [4]))
        """,
    "closure": """
        def main(scale):
            base = 3
            def grow(n: int) -> int:
                return base if n == 0 else scale + grow(n - 1)
            with Pool(1) as pool:
                print(pool.map(grow, [4]))
        """,
    "namedtuple": """
        Row = collections.namedtuple("Record", "size")
        def size(row):
            return row.size
        def main(scale):
            with Pool(1) as pool:
                print(pool.map(size, [Row(11)]))
        """,
    "namedtuple in a class": """
        class Table:
            ROW = collections.namedtuple(typename="Record", field_names="size")
        def size(row):
            return row.size
        def main(scale):
            with Pool(1) as pool:
                print(pool.map(size, [Table.ROW(11)]))
        """,
    "global": """
        SCALE = 1
        def grow(n):
            return n * SCALE + 3
        def main(scale):
            global SCALE
            SCALE = scale
            with Pool(1) as pool:
                print(pool.map(grow, [4]))
        """,
    "context variable": """
        import contextvars
        SIZE = contextvars.ContextVar("size", default=1)
        def size(_):
            return SIZE.get()
        def main(scale):
            SIZE.set(11)
            with Pool(1) as pool:
                print(pool.map(size, [0]))
        """,
    "registry": """
        TABLE = {}
        def look_up(name):
            return TABLE.get(name)
        def main(scale):
            TABLE["a"] = 11
            with Pool(1) as pool:
                print(pool.map(look_up, ["a"]))
        """,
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
        new = start[: old.col_offset] + rewrite["use"] + end[old.end_col_offset :]
        text = "".join([*lines[: old.lineno - 1], new, *lines[old.end_lineno :]])
    return text.replace(START, f"{START}{rewrite['define'] or ''}\n")


@pytest.mark.parametrize("name", PROGRAMS)
def test_rewrite(project, name):
    text = START + textwrap.dedent(PROGRAMS[name]) + END
    (finding,) = check(project, text=text)
    assert stock(project, "spawn").out != "[11]\n"
    assert check(project, text=applied(text, finding)) == []
    assert stock(project, "spawn").lines == ["[11]"]

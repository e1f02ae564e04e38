"""Runs `spawnsafe check`, and stock Python as its judge."""

import json
import textwrap

CHECK = ["-m", "spawnsafe", "check"]
_STOCK = """
import multiprocessing.context as context
context._default_context._default_context = context._concrete_contexts[{!r}]
"""


def check(project, *arguments, text=None, **options):
    """Return the findings of a program that must run to its end."""
    if text is not None:
        project.write("main.py", text)
    result = project.python(*CHECK, "--format", "json", *(arguments or ["main.py"]), **options)
    report = json.loads(result.out)
    assert report["problems"] == [], result.err
    assert result.status == (1 if report["findings"] else 0)
    return report["findings"]


def summary(findings):
    return sorted(f"{finding['code']} {finding['path']}" for finding in findings)


def line_of(project, finding):
    """Return the text of the line at which a finding is reported."""
    lines = (project.folder / finding["file"]).read_text(encoding="utf-8").splitlines()
    return lines[finding["line"] - 1].strip()


def stock(project, method):
    """Run main.py without spawnsafe, with a default start method."""
    project.write("stock/sitecustomize.py", _STOCK.format(method))
    return project.python("main.py", env={"PYTHONPATH": str(project.folder / "stock")})


def with_pool(top, guarded, task, arguments=""):
    """Return a program that prints what one task returns."""
    body = textwrap.indent(textwrap.dedent(guarded).strip() or "pass", "    ")
    return (
        f"import multiprocessing\n{textwrap.dedent(top).strip()}\n"
        f"def task():\n{textwrap.indent(textwrap.dedent(task).strip(), '    ')}\n"
        f'if __name__ == "__main__":\n{body}\n'
        f"    with multiprocessing.Pool(1{arguments}) as pool:\n"
        "        print(pool.apply(task))\n"
    )

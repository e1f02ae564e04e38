"""Merges the rewrites that set state in a worker into one class, for each line that starts workers.

`rewrites.for_state` gives each finding a `StateFix`. The class sends the values along, and sets
them as it is unpickled. So it keeps a pool's own initializer, and does nothing under fork.
"""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Callable, Iterable

from .._compat import pools
from .._inspect.source_files import Source, last_word, source_at, span
from . import user_code
from .findings import Finding, Rewrite, Site, StateFix

CLASS_NAME = "WorkerSetup"
# By kind of worker: what makes it, and the keyword and position of the first function it calls.
_HOOKS = {
    pools.POOL: ("Pool", "initializer", 1),
    pools.EXECUTOR: ("ProcessPoolExecutor", "initializer", 2),
    pools.LOADER: ("DataLoader", "worker_init_fn", 9),
    None: ("Process", "target", 1),
}
_OWNERS = {pools.LOADER: "DataLoader", None: "process"}
_TEMPLATE = '''class {name}:
    """Gives a spawned worker this state as its parent has it, and then calls `function`."""

    def __init__(self, function=None):
        self.function = function

    def __call__(self, /, *args, **kwargs):
        return None if self.function is None else self.function(*args, **kwargs)

    def __getstate__(self):
{getting}

    def __setstate__(self, state):
{setting}'''


def class_parts(fixes: list[StateFix], first_index: int) -> tuple[list[str], str, list[str]]:
    """Return the imports of `__getstate__`, its values as ", a, b", and `__setstate__`'s lines.

    The first of the values is to have `first_index` in the state.
    """
    fixes = list({fix[1:]: fix for fix in fixes}.values())
    setting = list(dict.fromkeys(line for fix in fixes for line in fix.declarations))
    imports = [line for line in setting if line.startswith("import ")]
    index = first_index
    for fix in fixes:
        setting += fix.statement.replace("{value}", f"state[{index}]").split("\n")
        index += bool(fix.value)
    return imports, "".join(f", {fix.value}" for fix in fixes if fix.value), setting


def class_text(fixes: list[StateFix], name: str = CLASS_NAME) -> str:
    """Return the source of the class that makes some fixes."""
    imports, values, setting = class_parts(fixes, 1)
    values, setting = values or ",", ["self.function = state[0]", *setting]
    getting = [*imports, f"return (self.function{values})"]
    if fixes[0].kind == pools.EXECUTOR:
        getting[-1:] = [
            "# Under fork, an executor starts all its workers at once.",
            f'return vars(self).setdefault("first_state", (self.function{values}))',
        ]
    bodies = ("\n".join(" " * 8 + line for line in lines) for lines in (getting, setting))
    return _TEMPLATE.format(name=name, **dict(zip(("getting", "setting"), bodies, strict=True)))


def mended_by(classes: Iterable[type]) -> Callable[[Finding], bool]:
    """Return a test for whether loading some classes' instances already makes a finding's fix."""
    setters = (vars(cls).get("__setstate__") for cls in classes)
    codes = [setter.__code__ for setter in setters if setter and user_code.defines(setter)]
    statements = (
        source_at(code.co_filename).statement_at(line)
        for code in codes
        for line in {line for _, _, line in code.co_lines() if line}
    )
    texts = [ast.unparse(statement) for statement in statements if statement is not None]

    def is_mended(finding: Finding) -> bool:
        fix = finding.rewrite.fix
        last = re.escape(fix.statement.split("\n")[-1]) if fix else "(?!)"
        return any(re.fullmatch(last.replace(re.escape("{value}"), ".*"), text) for text in texts)

    return is_mended


def starts_of(finding: Finding) -> list[Site]:
    """Return the lines that start the workers which a finding concerns."""
    return [site for role, site in finding.related if role == "started"] or [finding.site]


def makers(kind: str | None, site: Site) -> list[ast.Call]:
    """Return the calls that may have made the pool, loader or process that a line starts."""
    source = source_at(site[0])
    calls = [call for call in source.nodes(ast.Call) if last_word(call.func) == _HOOKS[kind][0]]
    statement = source.statement_at(site[1])
    scope = statement and source.function_around(statement)
    on_line = [call for call in calls if site[1] in span(call)]
    return on_line or [call for call in calls if source.function_around(call) is scope] or calls


def own_function(kind: str | None, call: ast.Call) -> ast.expr | None:
    """Return the initializer, `worker_init_fn` or target that a call is given."""
    _, keyword, position = _HOOKS[kind]
    given = [word.value for word in call.keywords if word.arg == keyword]
    return next(iter(given or call.args[position:]), None)


def keyword_of(kind: str | None) -> str:
    return _HOOKS[kind][1]


def free_name(source: Source) -> str:
    name = CLASS_NAME
    while name in source.words:
        name += "_"
    return name


def merged(findings: list[Finding]) -> list[Finding]:
    """Give all the findings about one start the same rewrite, which mends them all."""
    groups: dict[object, list[StateFix]] = collections.defaultdict(list)
    for finding in findings:
        if finding.rewrite.fix is not None:
            groups[starts_of(finding)[0], finding.rewrite.fix.kind].append(finding.rewrite.fix)

    def rewrite(site: Site, fix: StateFix) -> Rewrite:
        calls, name = makers(fix.kind, site), free_name(source_at(site[0]))
        own = own_function(fix.kind, calls[0]) if len(calls) == 1 else None
        stand_in = "target" if fix.kind is None else ""
        use = f"{keyword_of(fix.kind)}={name}({ast.unparse(own) if own else stand_in})"
        text = f"Set it in each worker: give the {_OWNERS.get(fix.kind, 'pool')} these arguments"
        text += ", in place of its own." if own else "."
        return Rewrite(text, class_text(groups[site, fix.kind], name), use, fix)

    return [
        finding._replace(rewrite=rewrite(starts_of(finding)[0], fix)) if fix else finding
        for finding in findings
        for fix in [finding.rewrite.fix]
    ]

"""Writes the code that a finding suggests, which makes a program work under stock spawn.

`pickling` and `global_state` call this. `patching` makes a diff of some of that code.
"""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any

from .._compat import mp, pools
from .._compat.interpreter import no_warnings
from .._diagnose.dry_runs import StockDryRun
from .._diagnose.explain import depth_obstacles
from .._inspect import function_source, graph, names
from .._inspect.source_files import Function, first_line, last_word, parse, source_at, span, words
from .._pickling.recipes import Attachments
from .._snapshot.headers import path_of_global
from . import fingerprints, fresh_import, user_code
from .findings import NOWHERE, Rewrite, Site, StateFix

_CONDITIONAL = (ast.If, ast.For, ast.While, ast.Try, ast.Match)
_POOLS = ("Pool", "ProcessPoolExecutor")
_ALIASES = {"np": "numpy", "pd": "pandas"}  # As `settings` spells them.
# Words in a lambda's path, such as "self.transform", that would make a poor name for its function.
_VAGUE = {"target", "func", "args", "kwargs", "item", "result", "self", "closure", "state"}


def for_function(function: FunctionType, path: str) -> Rewrite:
    """Turn a lambda or local function into a top-level one that is passed what it captured."""
    code = function.__code__
    is_lambda = code.co_name == "<lambda>"
    where = "in place of the lambda" if is_lambda else "in place of the inner def"
    text = f"Define it at the top level of its module, and use this {where}."
    definition = function_source.find_definition(code, function.__globals__)
    if definition is None:
        return Rewrite(
            "Make it a def at the top level, and bind its values with functools.partial."
        )
    node = function_source.parse_definition(definition)
    name = _free_name(function, _word_for(path) if is_lambda else code.co_name)
    captured = [free for free in code.co_freevars if free not in (code.co_name, "__class__")]
    if any(isinstance(part, ast.Nonlocal) for part in ast.walk(node)):
        return Rewrite(
            "Make it a method of a class at the top level of its module, and keep"
            f" {', '.join(captured)} in attributes: a worker cannot be sent a nonlocal variable."
        )
    bound = [*captured, *_take_computed_defaults(node.args)]
    use = f"functools.partial({', '.join([name, *bound])})" if bound else name
    if bound:
        text += " A partial keeps the values that the variables have when it is made."
    if decorators := _decorators_of(code):
        text = text.replace("inner def", "inner def and its decorators")
        for decorator in reversed(decorators):
            use = ast.unparse(ast.Call(decorator, [ast.Name(use)], []))
    define = "import functools\n\n\n" * bool(bound) + _as_def(node, name, captured)
    return Rewrite(text, define, use if is_lambda else f"{code.co_name} = {use}")


def _decorators_of(code: CodeType) -> list[ast.expr]:
    definitions = source_at(code.co_filename).nodes(ast.FunctionDef, ast.AsyncFunctionDef)
    own = (node for node in definitions if first_line(node) == code.co_firstlineno)
    return next((node.decorator_list for node in own if node.name == code.co_name), [])


def _word_for(path: str) -> str:
    words = [word for word in re.findall(r"[^\W\d]\w*", path) if word not in _VAGUE]
    return words[-1].lstrip("_") if words else "task"


def _free_name(function: FunctionType, wanted: str) -> str:
    """Return an unused name. It starts with "_", since a local variable keeps the old name."""
    taken = {*function.__globals__, *vars(builtins), *keyword.kwlist, *function.__code__.co_names}
    taken.update(function.__code__.co_freevars)
    name = f"_{wanted}"
    while name in taken:
        name += "_"
    return name


def _take_computed_defaults(parameters: ast.arguments) -> list[str]:
    """Replace defaults that may name local variables by None, and return them as "a=x" texts."""
    positional = [*parameters.posonlyargs, *parameters.args]
    taken = []
    for arguments, values in (
        (positional[len(positional) - len(parameters.defaults) :], parameters.defaults),
        (parameters.kwonlyargs, parameters.kw_defaults),
    ):
        for place, (argument, value) in enumerate(zip(arguments, values, strict=True)):
            if value is not None and not isinstance(value, ast.Constant):
                taken.append(f"{argument.arg}={ast.unparse(value)}")
                values[place] = ast.Constant(None)
    return taken


def _as_def(node: Function, name: str, captured: list[str]) -> str:
    made = ast.parse("def _(): pass").body[0] if isinstance(node, ast.Lambda) else node
    assert isinstance(made, ast.FunctionDef | ast.AsyncFunctionDef)
    if isinstance(node, ast.Lambda):
        made.args, made.body = node.args, [ast.Return(node.body)]
    else:
        for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
            if getattr(call.func, "id", None) == node.name:  # The function calls itself.
                call.func = ast.Name(name)
                call.args[:0] = map(ast.Name, captured)
    made.name, made.returns = name, None
    for argument in (part for part in ast.walk(made.args) if isinstance(part, ast.arg)):
        argument.annotation = None
    (made.args.posonlyargs or made.args.args)[:0] = map(ast.arg, captured)
    return ast.unparse(made)


def for_made_class(cls: type) -> Rewrite | None:
    """Give a class that a call makes, such as a namedtuple, a name by which it can be found."""
    call = user_code.making_call(cls)
    if call is None:
        return None
    source, name = user_code.source_of_class(cls), names.name_of(cls)[1]
    statement, variable = source.parents[call], None
    if isinstance(statement, ast.Assign):
        variable = ast.unparse(statement.targets[0])
    elif isinstance(statement, ast.AnnAssign):
        variable = ast.unparse(statement.target)
    if variable is None or any(
        isinstance(n, Function | ast.ClassDef) for n in source.ancestors(call)
    ):
        return Rewrite(
            "Make the class at the top level of its module, under its own name, and use this in"
            " place of the statement."
            if variable
            else "Make the class at the top level.",
            f"{name} = {ast.unparse(call)}",
            f"{variable} = {name}" if variable not in (name, None) else None,
        )
    if not variable.isidentifier():
        return None
    renamed = ast.unparse(call).replace(repr(name), repr(variable), 1)
    text = "Give the class the name of its variable: use this in place of the statement."
    return Rewrite(text, None, f"{variable} = {renamed}")


def for_statements(kind: str | None, sites: list[Site]) -> Rewrite:
    """Suggest to repeat some of the user's statements in each worker."""
    texts = list(map(_repeatable, sites))
    return for_state(kind, "\n".join(map(str, texts)) if all(texts) else None)


def _repeatable(site: Site) -> str | None:
    """Return the text of a statement that holds at each start, whatever way the program takes."""
    source = source_at(site[0])
    statement = source.statement_at(site[1])
    if statement is None:
        return None
    blocks = [outer for outer in source.ancestors(statement) if isinstance(outer, _CONDITIONAL)]
    if len(blocks) > source.is_guarded(site[1]):
        return None
    function = source.function_around(statement)
    if function is not None and any(argument.arg == "self" for argument in function.args.args):
        return None  # In the rewrite, that name means another object.
    if not isinstance(statement, ast.With):
        return user_code.statement_at(site)
    start = user_code.calling_site() or NOWHERE
    if start[0] != site[0] or start[1] not in span(statement):
        return None
    entered = (item.context_expr for item in statement.items)
    texts = [ast.unparse(e) for e in entered if last_word(getattr(e, "func", e)) not in _POOLS]
    if len(texts) != 1:
        return None
    return f"self.block_{site[1]} = {texts[0]}\nself.block_{site[1]}.__enter__()"


def for_global(kind: str | None, module: str, route: graph.Route) -> Rewrite:
    """Suggest to give a global, or a part of one, the parent's value in each worker."""
    target = path_of_global(module, route[0][1]) + graph.format_route(route[1:])
    first = [f"global {target}"] * (len(route) == 1)
    first = first if module == "__main__" else [f"import {module}"]
    return for_state(kind, f"{target} = {{value}}", target, first)


def for_state(
    kind: str | None, statement: str | None, value: str = "", declarations: Sequence[str] = ()
) -> Rewrite:
    """Suggest to run a statement in each worker, with the parent's `value` for "{value}" in it.

    There is code only if it is sure to run: `value` can be pickled, and a fresh import of the
    module that starts the worker has every name.
    """
    hook = {pools.LOADER: "the DataLoader's worker_init_fn", None: "the process's target"}
    advice = Rewrite(f"Repeat the change in each worker, in {hook.get(kind, 'an initializer')}.")
    frame = next(filter(user_code.has_frame, user_code.callers(sys._getframe())), None)
    tree = parse((statement or "...").replace("{value}", "None") + f"\n{value}")
    if frame is None or tree is None or ... in (getattr(n, "value", 0) for n in ast.walk(tree)):
        return advice
    namespace, lines = frame.f_globals, list(declarations)
    if namespace.get("__name__") != "__main__" and any(s.startswith("global ") for s in lines):
        return advice
    record = fresh_import.records.get(str(namespace.get("__name__")))
    known = {*(record.values if record else namespace), *vars(builtins), "self"}
    # The variables of lambdas and comprehensions.
    known.update(node.arg for node in ast.walk(tree) if isinstance(node, ast.arg))
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.comprehension))
    known.update(word for loop in loops for word in words(loop.target))
    known.update(line.split()[1].partition(".")[0] for line in lines)
    for name in sorted({n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - known):
        if _ALIASES.get(name, name) not in sys.modules:
            return advice
        lines.append(f"import {_ALIASES[name]} as {name}" if name in _ALIASES else f"import {name}")
    if value and not _can_be_sent(value, lines, namespace):
        return advice
    return advice._replace(fix=StateFix(kind, statement or "", value, tuple(lines)))


def _can_be_sent(expression: str, declarations: list[str], namespace: dict[str, Any]) -> bool:
    """Whether stock pickle takes the value of an expression, which only looks things up."""
    scope = dict(namespace)
    try:
        exec("\n".join(line for line in declarations if line.startswith("import ")), scope)
        value = eval(expression, scope)
    except Exception:  # A patch with this expression would fail in the same way.
        return False
    dry_run, seen = StockDryRun(), []
    with no_warnings(), mp.spawning(Attachments(concurrent=True)):
        walk = graph.GraphWalk(dry_run.visitor_for)
        walk.visit([value], lambda _, group: seen.extend(group[:1]))
    # Pickle copies an array, so a worker's writes would no longer reach shared memory.
    is_shared = any(fingerprints.is_array(obj) and fingerprints.is_shared(obj) for obj in seen)
    return not (dry_run.refused or is_shared or depth_obstacles("", None, walk.depth))

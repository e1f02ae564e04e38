"""Repeats top-level setter calls, such as `codecs.register(...)`, whose effect cannot be read back.

Stock spawn repeats them by running the module. No other call is ever repeated.
"""

from __future__ import annotations

import ast
import contextlib
import re
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .._cpython import bytecode
from .._libraries.index import is_users
from .._ownership import module_name_of, namespace_of
from .._pickling.survey import Survey
from . import history
from .program import Program
from .source import source_of

_CLEAR_SETTER = re.compile(r"(set|register|use)($|_|[A-Z])|add_dll_directory")
# A name such as `setdefaulttimeout` counts only in C or the standard library: think of `settle`.
_SETTER = re.compile(f"{_CLEAR_SETTER.pattern}|set(?!up)[a-z_]+$")
# Their setters start or stop things, or have an adapter that knows the current value.
_NEVER = frozenset(
    {"atexit", "multiprocessing", "multiprocess", "signal", "_signal", "posix", "builtins"}
    | {"logging", "threading", "random", "_random", "spawnsafe", "faulthandler", "pandas"}
)
_HARMLESS = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.List, ast.Dict, ast.Set),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.JoinedStr, ast.FormattedValue),
    *(ast.Starred, ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
# A call to make again in a worker: the function, its arguments and its keywords.
Repeat = tuple[Any, list[Any], dict[str, Any]]


def find(program: Program, survey: Survey, since: float) -> list[Repeat]:
    """Return the calls to repeat, with their arguments as they evaluate now."""
    found = []
    for module, namespace in program.globals.items():
        scope = namespace_of(program.modules[module])
        for statements, reached in _top_levels(program, module, namespace, since):
            for call in _calls(statements, scope):
                if call.lineno < reached:
                    with contextlib.suppress(Exception):  # Its names are gone, or it may do harm.
                        found += _evaluated(call, scope, survey)
    return found


def _top_levels(
    program: Program, module: str, namespace: dict[str, Any], since: float
) -> Iterator[tuple[Iterable[ast.stmt], int]]:
    """Yield the statements that may hold such a call, with the line that they have got to."""
    source, reached = source_of(namespace), program.top_level_at.get(module, sys.maxsize)
    names = source.code.co_names if source.code else ()
    if any(map(_SETTER.match, names)) and not source.was_edited(since):
        yield source.unguarded(), reached
    cells = history.cells() if module == "__main__" else []
    for place, (tree, code) in enumerate(cells, 1):
        if any(map(_SETTER.match, code.co_names)):
            yield tree.body, reached if place == len(cells) else sys.maxsize


def _calls(statements: Iterable[ast.stmt], scope: dict[str, Any]) -> Iterator[ast.Call]:
    for statement in statements:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            callee = statement.value.func
            if _SETTER.match(getattr(callee, "attr", getattr(callee, "id", ""))):
                yield statement.value
        elif isinstance(statement, ast.FunctionDef):
            for decorator in statement.decorator_list[:1]:  # @codecs.register
                if (
                    _SETTER.match(getattr(decorator, "attr", ""))
                    and len(statement.decorator_list) == 1
                ):
                    call = ast.Call(decorator, [ast.Name(statement.name, ast.Load())], [])
                    yield ast.fix_missing_locations(ast.copy_location(call, statement))
        elif isinstance(statement, ast.Try):
            yield from _calls(statement.body, scope)
        elif isinstance(statement, ast.If):
            with contextlib.suppress(Exception):
                branch = statement.body if _value(statement.test, scope) else statement.orelse
                yield from _calls(branch, scope)


def _value(node: ast.expr, scope: dict[str, Any]) -> Any:
    """Evaluate an expression, if it calls nothing."""
    if not _is_harmless(node):
        raise ValueError("it may have side effects")
    return eval(compile(ast.Expression(node), "<top level>", "eval"), scope)


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.Lambda):
        return all(_is_harmless(default) for default in node.args.defaults)
    if isinstance(node, ast.Call):
        pure = getattr(node.func, "id", None) in ("hasattr", "int", "str", "len", "min", "max")
        return pure and not node.keywords and all(map(_is_harmless, node.args))
    return isinstance(node, _HARMLESS) and all(map(_is_harmless, ast.iter_child_nodes(node)))


def _evaluated(call: ast.Call, scope: dict[str, Any], survey: Survey) -> list[Repeat]:
    function = _value(call.func, scope)
    if not _is_repeatable(function, survey):
        return []
    args = list(_value(ast.copy_location(ast.Tuple(call.args, ast.Load()), call), scope))
    kwargs: dict[str, Any] = {}
    for keyword in call.keywords:
        value = _value(keyword.value, scope)
        kwargs.update(value if keyword.arg is None else {keyword.arg: value})
    return [(function, args, kwargs)]


def _is_repeatable(function: Any, survey: Survey) -> bool:
    if type(function) is MethodType:
        owner = function.__self__
        if is_users(owner) or not (isinstance(owner, type) or survey.is_libraries(owner)):
            return False
        function = function.__func__
    if type(function) is BuiltinFunctionType:
        owner = function.__self__
        home = (
            namespace_of(owner).get("__name__")
            or function.__module__
            or module_name_of(type(owner))
        )
        if (
            not namespace_of(owner)
            and function.__module__ is None
            and not survey.is_libraries(owner)
        ):
            return False
    elif type(function) is FunctionType and not is_users(function):
        if bytecode.rebound(function.__code__):
            return False  # Its effect can be read back, and may since have been undone.
        home = str(function.__module__)
        is_standard = home.partition(".")[0] in sys.stdlib_module_names
        if not is_standard and not _CLEAR_SETTER.match(function.__name__):
            return False
    else:
        return False
    return str(home).partition(".")[0] not in _NEVER and function.__name__ != "set_start_method"

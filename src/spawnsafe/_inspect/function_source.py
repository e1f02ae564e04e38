"""Finds the text from which a function was compiled, and compiles such a text again.

`_saving` stores a function in a file as text, a `Definition`, since bytecode does not outlast a
Python version. A text is accepted only if it compiles to the function's own code. Texts come from
`linecache`, not from the read-once `source_files.Source`: a module may be edited and reloaded.
"""

from __future__ import annotations
import __future__

import ast
import bisect
import contextlib
import dis
import functools
import hashlib
import io
import linecache
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from .. import _state
from .._compat import lazy_install
from .._compat.interpreter import no_warnings
from .._notebook import cell_source
from . import bytecode, source_files
from .source_files import Function

Scopes = tuple[tuple[str, str], ...]  # From the outside in: "def" or "class", and its name.

# Ignored in comparing code: these depend on the layout of lines, or on what the module imports.
_INCIDENTAL = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "CALL_METHOD": "CALL_FUNCTION"}
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_KIND_FLAGS = 0b1010101100  # The `co_flags` for *args, **kwargs, generators and coroutines.
_COMPREHENSION = re.compile(r"<(list|set|dict)comp>\.|<genexpr>\.")
_SAVED = " (saved "  # Loaded code gets a file name such as "train.py (saved 0123456789ab)".
_adopted: dict[str, Definition] = _state.container({})  # Loaded definitions, by that file name.


class Definition(NamedTuple):
    """All that another Python needs to make a function's code. Every field is plain data."""

    text: str  # A lambda, or a def with the indentation of its first line and no decorators.
    line: int
    scopes: Scopes
    free: tuple[str, ...]  # The variables that the function captures.
    has_lazy_annotations: bool  # Whether its module has `from __future__ import annotations`.


def _comparable(code: CodeType) -> object:
    """Return a value that is equal for any two code objects compiled from the same text."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect.bisect_left(offsets, step.argval)
        is_constant = step.opcode in dis.hasconst
        return _comparable_constant(code.co_consts[step.arg or 0] if is_constant else step.argval)

    operations = [(_SYNONYMS.get(step.opname, step.opname), argument(step)) for step in steps]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return operations, counts, code.co_varnames, code.co_freevars, code.co_flags & _KIND_FLAGS


def _comparable_constant(value: object) -> object:
    if type(value) is CodeType:
        return _comparable(value)
    if type(value) is tuple:
        return tuple(map(_comparable_constant, value))
    if type(value) is str and "<" in value:  # A qualified name.
        return _COMPREHENSION.sub("", value).removeprefix("<outer>.<locals>.")
    return type(value), value if type(value) in (int, frozenset) else repr(value)


def find_definition(code: CodeType, namespace: dict[str, Any] | None = None) -> Definition | None:
    """Return the definition that compiles to this very code, if its text is still to be had."""
    has_lazy_annotations = bool(code.co_flags & __future__.annotations.compiler_flag)
    adopted = _adopted.get(code.co_filename)
    for source in [_as_source(adopted)] if adopted else _sources(code, namespace):
        for node, inner in _candidates(source, code):
            scopes = (*adopted.scopes, *inner) if adopted else inner
            text = _text_of(node, source)
            match = Definition(text, node.lineno, scopes, code.co_freevars, has_lazy_annotations)
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                if _comparable(_compile(match, code.co_filename)) == _comparable(code):
                    return match
    return None


def _sources(code: CodeType, namespace: dict[str, Any] | None) -> Iterator[str]:
    """Yield the texts of files in which the code may have been written."""
    typed = cell_source.linecache_entry(code)
    if typed is not None:
        yield "".join(line if line.endswith("\n") else f"{line}\n" for line in typed[2])
    yield "".join(linecache.getlines(code.co_filename, namespace))
    linecache.checkcache(code.co_filename)  # The module may have been edited and loaded again.
    yield "".join(linecache.getlines(code.co_filename, namespace))
    if code.co_filename == "<string>":
        yield lazy_install.given_code()


def _candidates(source: str, code: CodeType) -> list[tuple[Function, Scopes]]:
    """Return the functions with the code's name, nearest first: an edit may have moved lines."""
    named = _functions_in(source).get(code.co_name, [])
    return sorted(named, key=lambda f: abs(source_files.first_line(f[0]) - code.co_firstlineno))


@functools.lru_cache(maxsize=16)
def _functions_in(source: str) -> dict[str, list[tuple[Function, Scopes]]]:
    by_name: dict[str, list[tuple[Function, Scopes]]] = {}
    tree = source_files.parse(source)
    pending: list[tuple[ast.AST, Scopes]] = [(tree, ())] if tree else []
    for node, scopes in pending:
        inner = scopes
        body: Sequence[ast.AST] = ()
        if isinstance(node, Function | ast.ClassDef):
            name = getattr(node, "name", "<lambda>")
            inner = (*scopes, ("class" if isinstance(node, ast.ClassDef) else "def", name))
            body = node.body if isinstance(node.body, list) else [node.body]
            if not isinstance(node, ast.ClassDef):
                by_name.setdefault(name, []).append((node, scopes))
        inside = set(map(id, body))  # Defaults and decorators belong to the scope around.
        pending += ((c, inner if id(c) in inside else scopes) for c in ast.iter_child_nodes(node))
    return by_name


def _text_of(node: Function, source: str) -> str:
    # `ast` counts columns in bytes of UTF-8.
    lines = [line.encode() for line in source.split("\n")[node.lineno - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    if isinstance(node, ast.Lambda):
        lines[0] = lines[0][node.col_offset :]
    return b"\n".join(lines).decode()


def _as_source(definition: Definition) -> str:
    """Return a file's text that holds only the definition, at its original line number."""
    text, before = definition.text, "\n" * (definition.line - 1)
    if text.startswith("lambda"):
        return f"{before}({text})\n"
    if text[0].isspace():
        return f"{before[1:]}if 1:\n{text}\n"
    return f"{before}{text}\n"


def parse_definition(definition: Definition) -> Function:
    """Return a definition's tree, with its own line numbers."""
    with no_warnings():
        tree = ast.parse(_as_source(definition))
    return next(node for node in ast.walk(tree) if isinstance(node, Function))


def adopt_definition(definition: Definition, origin: str) -> CodeType:
    """Compile a loaded definition, so that tracebacks show its text and it can be saved again."""
    digest = hashlib.sha256(repr(definition).encode("utf-8", "backslashreplace")).hexdigest()[:12]
    filename = f"{origin.partition(_SAVED)[0]}{_SAVED}{digest})"
    code, source = _compile(definition, filename), _as_source(definition)
    linecache.cache[filename] = (len(source), None, io.StringIO(source).readlines(), filename)
    _adopted[filename] = definition
    return code


def _compile(definition: Definition, filename: str) -> CodeType:
    """Return a definition's code. Nothing is run: defaults and annotations travel as values."""
    node = parse_definition(definition)
    _remove_defaults_and_annotations(node)
    scopes, free = definition.scopes, [name for name in definition.free if name != "__class__"]
    if free and all(kind == "class" for kind, _ in scopes):  # A comprehension's variables.
        scopes = (("def", "<outer>"), *scopes)
    # The scopes are built again, so that qualified names and closures compile as they did.
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    for kind, name in reversed(scopes):
        scope: Any = ast.parse(f"{kind} _(): pass").body[0]
        scope.name, scope.body = name, [statement]
        if kind == "def" and free:
            scope.body += ast.parse(f"{' = '.join(free)} = None").body
        statement = scope
    flags = __future__.annotations.compiler_flag if definition.has_lazy_annotations else 0
    with no_warnings():
        code: CodeType = compile(
            ast.Module([statement], []), filename, "exec", flags, dont_inherit=True
        )
    for _ in range(len(scopes) + 1):
        (code,) = bytecode.children(code)
    return code


def _remove_defaults_and_annotations(node: Function) -> None:
    parameters = node.args
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    for argument in ast.walk(parameters):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if not isinstance(node, ast.Lambda):
        node.returns = None
        vars(node)["type_params"] = []

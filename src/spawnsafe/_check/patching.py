"""Makes the patch of `check --diff`: one for all the findings that can be mended mechanically.

This runs in the command, and only reads the user's files. An edit is made only if it cannot change
what the program does under fork.
"""

from __future__ import annotations

import ast
import collections
import difflib
import io
import os
import re
import textwrap
import tokenize
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._inspect import source_files
from .._inspect.source_files import Function, Source, first_line, last_word, source_at, span
from . import worker_setup
from .findings import Code, Finding, StateFix

_GUARD = 'if __name__ == "__main__":'
_MODULE_GUARD = 'if multiprocessing.current_process().name == "MainProcess":'
_KEPT_ALIVE = '''def kept_alive(lock, kept=[]):
    """Return a lock, and keep it until the program ends, so that a spawned worker can open it."""
    kept.append(lock)
    return lock'''
_EFFECTS = {"print", "write", "write_text", "rmtree", "os.remove", "random.seed", "atexit.register"}
_LOCKS = {"Lock", "RLock", "Semaphore", "BoundedSemaphore", "Event", "Condition", "Barrier"}
_LOCKS |= {"Queue", "SimpleQueue", "JoinableQueue", "Value", "Array"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_RUN_AT_ONCE = {"map", "starmap", "apply", "Process"}  # They use a function before a loop goes on.


class Edit(NamedTuple):
    """Replaces the text between two offsets. Insertions at one offset go in the order of `rank`."""

    start: int
    end: int
    rank: int
    text: str


class _File:
    """One of the user's files, with the edits that are to be made in it."""

    def __init__(self, path: str) -> None:
        self.source: Source = source_at(path)
        with open(path, "rb") as file:
            self.contents = file.read()
        self.encoding = tokenize.detect_encoding(io.BytesIO(self.contents).readline)[0]
        self.text = self.contents.decode(self.encoding)
        self.lines = re.findall(r"[^\n]*\n|[^\n]+", self.text)
        self.edits: list[Edit] = []
        self.fixes: dict[ast.Call, list[StateFix]] = collections.defaultdict(list)

    def offset(self, line: int, column: int = 0) -> int:
        """Return where a position is in `text`. `ast` counts a column in bytes of UTF-8."""
        start = sum(map(len, self.lines[: line - 1]))
        return start + len("".join(self.lines[line - 1 : line]).encode()[:column].decode())

    def extent(self, node: Any) -> tuple[int, int]:
        start = self.offset(node.lineno, node.col_offset)
        return start, self.offset(node.end_lineno, node.end_col_offset)

    def whole_lines(self, first: ast.stmt, last: ast.stmt) -> tuple[int, int]:
        return self.offset(first_line(first)), self.offset(span(last).stop)

    def top_statement(self, node: ast.AST) -> Any:
        return [node, *self.source.ancestors(node)][-2]

    def define_before(self, node: ast.AST, text: str, rank: int) -> Edit:
        """Return the edit that adds top-level code before the statement that holds a node."""
        line = first_line(self.top_statement(node))
        while line > 1 and self.lines[line - 2].startswith("#") and line > 3:  # Its comment.
            line -= 1
        return Edit(self.offset(line), self.offset(line), rank, f"{text.rstrip()}\n\n\n")

    def add(self, edits: list[Edit]) -> bool:
        """Accept all of some edits, or none if one of them overlaps an earlier edit."""
        new = [edit for edit in edits if edit not in self.edits]
        if any(a.start < b.end and b.start < a.end for a in new for b in self.edits):
            return False
        self.edits += new
        return bool(edits)

    def patched(self) -> bytes | None:
        """Return the file with its edits, or None if that would not be Python in its encoding."""
        pieces: list[str] = []
        done = 0
        newline = "\r\n" if self.lines[0].endswith("\r\n") else "\n"
        for edit in sorted(self.edits):
            pieces += (self.text[done : edit.start], re.sub(r"\r?\n", newline, edit.text))
            done = edit.end
        try:
            contents = "".join([*pieces, self.text[done:]]).encode(self.encoding)
            compile(contents, "patched", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return None
        return contents


def make_patch(findings: list[Finding]) -> tuple[bytes, list[Finding]]:
    """Return a unified diff, with paths from the current folder, and the findings that it mends."""
    files: dict[str, _File] = {}
    mended: dict[str, list[Finding]] = collections.defaultdict(list)
    sites = (worker_setup.starts_of(f) if f.rewrite.fix else [f.site] for f in findings)
    for finding, site in ((f, s) for f, each in zip(findings, sites, strict=True) for s in each):
        fix, path = finding.rewrite.fix, os.path.abspath(site[0])
        if not path.startswith(os.path.join(os.getcwd(), "")) or source_at(path).tree is None:
            continue
        if "site-packages" in path.split(os.sep):
            continue
        file = files.get(path) or files.setdefault(path, _File(path))
        if fix is not None:
            calls = worker_setup.makers(fix.kind, (path, site[1]))
            is_mended = bool(calls) and all(_can_wrap(fix.kind, call) for call in calls)
            for call in calls if is_mended else ():
                file.fixes[call].append(fix)
        else:
            is_mended = file.add(list(_MENDERS.get(finding.code, lambda *_: ())(file, finding)))
        mended[path] += [finding] * is_mended
    diff, done = b"", []
    for path, file in files.items():
        file.edits += _set_up_workers(file)
        if file.edits and (patched := file.patched()) is not None:
            diff += _unified(os.path.relpath(path), file.contents, patched)
            done += mended[path]
    return diff, [finding for finding in findings if finding in done]


def _unified(path: str, old: bytes, new: bytes) -> bytes:
    name = os.fsencode(path.replace(os.sep, "/"))
    end = b"\t" * (b" " in name)  # That is how git marks the end of a name that has spaces.
    before, after = (io.BytesIO(contents).readlines() for contents in (old, new))
    lines = difflib.diff_bytes(
        difflib.unified_diff, before, after, b"a/" + name + end, b"b/" + name + end
    )
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)


def _can_wrap(kind: str | None, call: ast.Call) -> bool:
    has_stars = any(isinstance(argument, ast.Starred) for argument in call.args)
    has_stars |= any(word.arg is None for word in call.keywords)
    return worker_setup.own_function(kind, call) is not None or not (has_stars or kind is None)


def _set_up_workers(file: _File) -> Iterator[Edit]:
    """Yield the edits that give each pool, loader or process a `WorkerSetup`."""
    names: dict[str, str] = {}  # By the class's text.
    for call, fixes in sorted(file.fixes.items(), key=lambda pair: pair[0].lineno):
        text, kind = worker_setup.class_text(fixes), fixes[0].kind
        if text not in names:
            names[text] = worker_setup.free_name(file.source) + f"{len(names) + 1}" * bool(names)
            yield file.define_before(call, worker_setup.class_text(fixes, names[text]), 3)
        if (own := worker_setup.own_function(kind, call)) is not None:
            start, end = file.extent(own)
            yield from (Edit(start, start, 0, f"{names[text]}("), Edit(end, end, 0, ")"))
        else:
            arguments = [*call.args, *call.keywords]
            end = file.extent(call)[1] - 1
            has_comma = not arguments or "," in file.text[max(map(file.extent, arguments))[1] : end]
            added = f"{worker_setup.keyword_of(kind)}={names[text]}()"
            yield Edit(end, end, 0, added if has_comma else f", {added}")


def _nodes_at(file: _File, finding: Finding, *kinds: type) -> list[Any]:
    return [node for node in file.source.nodes(*kinds) if node.lineno == finding.site[1]]


def _lift_function(file: _File, finding: Finding) -> Iterator[Edit]:
    """Replace a lambda or an inner def by a top-level function, with what it captures bound."""
    define, use, source = finding.rewrite.define, finding.rewrite.use, file.source
    nodes = _nodes_at(file, finding, ast.Lambda if finding.code == Code.LAMBDA else ast.FunctionDef)
    if not define or not use or len(nodes) != 1 or getattr(nodes[0], "decorator_list", None):
        return
    node = nodes[0]
    attributes = {attribute.attr for attribute in source.nodes(ast.Attribute)}
    # A class would no longer bind it as a method, and the new function has another name.
    if any(isinstance(outer, ast.ClassDef) for outer in _scopes(source, node)[:1]):
        return
    if not attributes.isdisjoint({"__name__", "__qualname__", "__closure__", "__code__"}):
        return
    *_, call = (
        part for part in ast.walk(ast.parse(use)) if isinstance(part, (ast.Expr, ast.Assign))
    )
    captured = [last_word(argument) for argument in getattr(call.value, "args", ())][1:]
    if not all(_is_settled(source, node, name) for name in captured):
        return
    imported, _, definition = define.rpartition("import functools\n\n\n")
    if define != definition and "functools" not in source.made_by_import:
        at = file.offset(first_line(_first_after_header(source)))
        yield Edit(at, at, 0, f"{imported}import functools\n")
    name = re.findall(r"def (\w+)", definition)[0]
    # Two lambdas may have been given the same name.
    others = [e for e in file.edits if f"def {name}(" in e.text and definition not in e.text]
    unique = f"{name}_{node.lineno}" if others else name
    definition, use = (re.sub(rf"\b{name}\b", unique, text) for text in (definition, use))
    yield file.define_before(node, definition, 2)
    yield Edit(*file.extent(node), 1, use)


def _first_after_header(source: Source) -> ast.stmt:
    """Return the first statement that is neither the docstring nor an import from `__future__`."""
    body = source.statements[ast.get_docstring(source.tree or ast.Module([], [])) is not None :]
    return next(s for s in body if getattr(s, "module", None) != "__future__")


def _scopes(source: Source, node: ast.AST) -> list[Any]:
    return [outer for outer in source.ancestors(node) if isinstance(outer, Function | ast.ClassDef)]


def _is_settled(source: Source, function: Any, name: str) -> bool:
    """Whether a captured variable has its last value by the time that a function is made."""
    if any(name in node.names for node in source.nodes(ast.Nonlocal)):
        return False
    for scope in _scopes(source, function) or [source.tree]:
        parts = [part for part in ast.walk(scope) if function not in source.ancestors(part)]
        stores = [part for part in parts if _binds(part, name) and part is not scope]
        own = [part for part in stores if _scopes(source, part)[:1] in ([], [scope])]
        if own:
            in_loop = any(isinstance(o, _LOOPS) for part in own for o in source.ancestors(part))
            calls = (outer for outer in source.ancestors(function) if isinstance(outer, ast.Call))
            is_used_at_once = any(last_word(call.func) in _RUN_AT_ONCE for call in calls)
            is_earlier = all(span(part).stop <= function.lineno for part in own)
            is_earlier |= all(isinstance(part, ast.arg) for part in own)
            return is_earlier and (is_used_at_once or not in_loop)
    return False


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and not isinstance(node.ctx, ast.Load)
    is_named = isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.alias))
    return (
        name in source_files.bound_names(node)
        if is_named
        else getattr(node, "arg", 0) == name and isinstance(node, ast.arg)
    )


def _lift_definition(file: _File, finding: Finding) -> Iterator[Edit]:
    """Move to the top level a class or function that is local, or is under the main guard."""
    source = file.source
    nodes = _nodes_at(file, finding, ast.ClassDef, ast.FunctionDef)
    if len(nodes) != 1 or file.top_statement(nodes[0]) is nodes[0]:
        return
    pending, moved = nodes[:], []
    for node in pending:
        needed = _needed_by(source, node)
        if needed is None or _has_long_string(node):
            return
        pending += (other for other in needed if other not in pending)
        moved.append(node)
    for node in sorted(moved, key=lambda node: node.lineno):
        start, end = file.whole_lines(node, node)
        siblings = getattr(source.parents[node], "body", [])
        is_emptied = siblings[:1] == [node] and all(sibling in moved for sibling in siblings)
        end += len(re.findall(r"^(?:[ \t]*\r?\n)*", file.text[end:])[0])
        edit = file.define_before(node, textwrap.dedent(file.text[start:end]), 1)
        yield edit._replace(rank=node.lineno - len(file.lines))
        yield Edit(start, end, 0, " " * node.col_offset + "pass\n" if is_emptied else "")


def _needed_by(source: Source, node: Any) -> list[ast.stmt] | None:
    """Return the definitions that must move along with one, or None if it cannot move."""
    holder, scopes = source.parents[node], _scopes(source, node)
    is_direct = holder in scopes[:1] or (not scopes and holder in source.statements)
    if not is_direct or any(isinstance(scope, ast.ClassDef) for scope in scopes):
        return None
    for name in source_files.bound_names(node):
        bindings = [part for part in source.parents if _binds(part, name)]
        if len(bindings) > 1 and not isinstance(node, ast.Import | ast.ImportFrom):
            return None
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    used -= {name for name in used if any(_binds(part, name) for part in ast.walk(node))}
    needed: list[ast.stmt] = []
    for name in used:
        for part in (p for p in ast.walk(scopes[-1] if scopes else holder) if _binds(p, name)):
            statement = source.parents[part] if isinstance(part, ast.alias) else part
            if isinstance(statement, _DEFINITIONS):
                needed.append(statement)
            elif scopes or name in _used_as_it_is_defined(node):
                return None
    # A decorator or a base may register it, which would then happen sooner, and only once.
    callers = getattr(node, "decorator_list", [])
    is_inert = all(last_word(getattr(d, "func", d)) in ("dataclass", "unique") for d in callers)
    return (
        needed
        if is_inert and not {"__subclasses__", "__init_subclass__"} & _names(source)
        else None
    )


def _names(source: Source) -> set[str]:
    return source.words | {node.name for node in source.nodes(ast.FunctionDef)}


def _used_as_it_is_defined(node: ast.AST) -> set[str]:
    """Return the names in a definition, less those in the bodies of its functions."""
    later = node.body if isinstance(node, ast.FunctionDef) else []
    children = (child for child in ast.iter_child_nodes(node) if child not in later)
    return {last_word(node)}.union(*map(_used_as_it_is_defined, children))


def _has_long_string(node: ast.AST) -> bool:
    """Whether a string spans lines, so that to indent its code would change it. Docstrings may."""
    documents = {id(part.value) for part in ast.walk(node) if isinstance(part, ast.Expr)}
    strings = (part for part in ast.walk(node) if isinstance(part, ast.Constant | ast.JoinedStr))
    return any(len(span(part)) > 1 and id(part) not in documents for part in strings)


def _rename_class(file: _File, finding: Finding) -> Iterator[Edit]:
    """Give a namedtuple, or the like, a top-level variable of its own name."""
    nodes, define = _nodes_at(file, finding, ast.Assign), finding.rewrite.define
    if len(nodes) != 1 or not isinstance(nodes[0].value, ast.Call):
        return
    node, call = nodes[0], nodes[0].value
    name = getattr(call.args[0], "value", None) if call.args else None
    if type(name) is not str or not name.isidentifier():
        return
    bindings = [part for part in file.source.parents if _binds(part, name)]
    if any(part not in node.targets for part in bindings):
        return
    if node in file.source.statements:  # To rename the class would change its repr.
        start = file.extent(node)[0]
        yield Edit(start, start, 9, f"{name} = ")
    elif define and all(
        part in ast.walk(call.func) or not isinstance(part, ast.Name) for part in ast.walk(call)
    ):
        yield file.define_before(node, define, 2)
        is_same_name = [getattr(target, "id", None) for target in node.targets] == [name]
        is_local = is_same_name and file.source.function_around(node) is not None
        yield Edit(*file.extent(node), 1, "pass") if is_local else Edit(*file.extent(call), 1, name)


def _guard(file: _File, first: ast.stmt, last: ast.stmt, guard: str = _GUARD) -> Iterator[Edit]:
    """Put some top-level statements under a main guard, with one insertion for each line."""
    statements = file.source.statements
    inside = statements[statements.index(first) : statements.index(last) + 1]
    if any(map(_has_long_string, inside)) or first.col_offset:
        return
    start = file.offset(first_line(first))
    yield Edit(start, start, 4, f"{guard}\n")
    indent = "\t" if "\n\t" in file.text else "    "
    for line in range(first_line(first), span(last).stop):
        if file.lines[line - 1].strip():
            yield Edit(file.offset(line), file.offset(line), 5, indent)


def _add_guard(file: _File, finding: Finding) -> Iterator[Edit]:
    """Guard all from the first statement that acts, if only statements that act come after it."""
    statements = file.source.statements
    starter = file.source.statement_at(finding.site[1])
    if finding.path != "__main__" or starter is None:
        return
    index = statements.index(file.top_statement(starter))
    definitions = [n for n, s in enumerate(statements) if isinstance(s, _DEFINITIONS)]
    if max(definitions, default=-1) < index:
        after = statements[max(definitions, default=-1) + 1 : index + 1]
        first = next((s for s in after if not isinstance(s, ast.Assign)), after[-1])
        for earlier in statements[: statements.index(first)]:
            yield from _guard(file, earlier, earlier) if _is_only_effect(file, earlier) else ()
        yield from _guard(file, first, statements[-1])


def _guard_effect(file: _File, finding: Finding) -> Iterator[Edit]:
    """Keep workers from repeating a top-level statement that defines nothing, such as a `print`."""
    statement = file.source.statement_at(finding.site[1])
    if statement not in file.source.statements or not _is_only_effect(file, statement):
        return
    if _GUARD in file.text and finding.path in ("__main__", "random"):
        yield from _guard(file, statement, statement)
    elif finding.path not in ("__main__", "random"):
        at = file.offset(first_line(_first_after_header(file.source)))
        if "multiprocessing" not in file.source.made_by_import:
            yield Edit(at, at, 0, "import multiprocessing\n")
        yield from _guard(file, statement, statement, _MODULE_GUARD)


def _is_only_effect(file: _File, statement: ast.stmt) -> bool:
    """Whether a statement only prints, writes, removes, seeds or registers an exit hook."""
    if isinstance(statement, ast.With):
        bound = {last_word(item.optional_vars) for item in statement.items if item.optional_vars}
        blocks = file.source.nodes(ast.With)
        outside = (n for n in file.source.nodes(ast.Name) if n.id in bound)
        is_private = all(any(n.lineno in span(block) for block in blocks) for n in outside)
        return is_private and all(_is_only_effect(file, inner) for inner in statement.body)
    call = getattr(statement, "value", None) if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return False
    return last_word(call.func) in _EFFECTS or ast.unparse(call.func) in _EFFECTS


def _keep_lock(file: _File, finding: Finding) -> Iterator[Edit]:
    """Keep a reference to each lock or queue that is made among a process's arguments."""
    for process in worker_setup.makers(None, finding.site):
        for call in (node for node in ast.walk(process) if isinstance(node, ast.Call)):
            if last_word(call.func) in _LOCKS and "kept_alive" not in file.source.words:
                start, end = file.extent(call)
                yield file.define_before(process, _KEPT_ALIVE, 2)
                yield from (Edit(start, start, 0, "kept_alive("), Edit(end, end, 0, ")"))


def _drop_fork(file: _File, finding: Finding) -> Iterator[Edit]:
    """Ask for the default start method, where a call asks for "fork"."""
    for literal in _nodes_at(file, finding, ast.Constant):
        holder = file.source.parents[literal]
        asker = holder.arg if isinstance(holder, ast.keyword) else None
        asker = last_word(holder.func) if isinstance(holder, ast.Call) else asker
        if literal.value != "fork":
            continue
        if asker in ("get_context", "multiprocessing_context"):
            yield Edit(*file.extent(literal), 0, "" if asker == "get_context" else "None")
        elif asker == "set_start_method" and isinstance(file.source.parents[holder], ast.Expr):
            yield Edit(*file.extent(holder), 0, "pass")


_MENDERS: dict[str, Callable[[_File, Finding], Iterator[Edit]]] = {
    Code.LAMBDA: _lift_function,
    Code.LOCAL_FUNCTION: _lift_function,
    Code.LOCAL_CLASS: _lift_definition,
    Code.NOT_IMPORTABLE: _lift_definition,
    Code.WRONG_NAME: _rename_class,
    Code.LOCK_DROPPED: _keep_lock,
    Code.IMPORT_EFFECT: _guard_effect,
    Code.NO_GUARD: _add_guard,
    Code.FORK_BY_NAME: _drop_fork,
}

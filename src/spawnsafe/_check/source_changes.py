"""Says, for each kind of finding, which edits mend it. `patching` makes a diff of them.

An edit is made only if it cannot change what the program does under fork.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from .._inspect import source_files
from .._inspect.source_files import Function, Source, first_line, last_word, span
from . import worker_setup
from .edits import Edit, EditedFile
from .findings import Code, Finding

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


def _nodes_at(file: EditedFile, finding: Finding, *kinds: type) -> list[Any]:
    return [node for node in file.source.nodes(*kinds) if node.lineno == finding.site[1]]


def _lift_function(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


def _lift_definition(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


def _rename_class(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


def _guard(
    file: EditedFile, first: ast.stmt, last: ast.stmt, guard: str = _GUARD
) -> Iterator[Edit]:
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


def _add_guard(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


def _guard_effect(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


def _is_only_effect(file: EditedFile, statement: ast.stmt) -> bool:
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


def _keep_lock(file: EditedFile, finding: Finding) -> Iterator[Edit]:
    """Keep a reference to each lock or queue that is made among a process's arguments."""
    for process in worker_setup.makers(None, finding.site):
        for call in (node for node in ast.walk(process) if isinstance(node, ast.Call)):
            if last_word(call.func) in _LOCKS and "kept_alive" not in file.source.words:
                start, end = file.extent(call)
                yield file.define_before(process, _KEPT_ALIVE, 2)
                yield from (Edit(start, start, 0, "kept_alive("), Edit(end, end, 0, ")"))


def _drop_fork(file: EditedFile, finding: Finding) -> Iterator[Edit]:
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


BY_CODE: dict[str, Callable[[EditedFile, Finding], Iterator[Edit]]] = {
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

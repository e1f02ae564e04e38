"""Makes the patch of `check --diff`: one for all the findings that can be mended mechanically.

This runs in the command, and only reads the user's files.
"""

from __future__ import annotations

import ast
import collections
import difflib
import io
import os
from collections.abc import Iterator

from .._inspect.source_files import last_word, source_at
from . import source_changes, worker_setup
from .edits import Edit, EditedFile
from .findings import Code, Finding, StateFix


def make_patch(findings: list[Finding]) -> tuple[bytes, list[Finding]]:
    """Return a unified diff, with paths from the current folder, and the findings that it mends."""
    # A request for fork is what keeps the program working, so it goes only after all other faults.
    others = [finding for finding in findings if finding.code != Code.FORK_BY_NAME]
    patch, mended = _patch_for(findings)
    if others != findings and not all(other in mended for other in others):
        return _patch_for(others)
    return patch, mended


def _patch_for(findings: list[Finding]) -> tuple[bytes, list[Finding]]:
    files: dict[str, EditedFile] = {}
    mended: dict[str, list[Finding]] = collections.defaultdict(list)
    sites = (worker_setup.starts_of(f) if f.rewrite.fix else [f.site] for f in findings)
    for finding, site in ((f, s) for f, each in zip(findings, sites, strict=True) for s in each):
        fix, path = finding.rewrite.fix, os.path.abspath(site[0])
        if not path.startswith(os.path.join(os.getcwd(), "")) or source_at(path).tree is None:
            continue
        if "site-packages" in path.split(os.sep):
            continue
        file = files.get(path) or files.setdefault(path, EditedFile(path))
        if fix is not None:
            calls = worker_setup.makers(fix.kind, (path, site[1]))
            is_mended = bool(calls) and all(_can_wrap(fix.kind, call) for call in calls)
            for call in calls if is_mended else ():
                file.fixes[call].append(fix)
        else:
            edits_for = source_changes.BY_CODE.get(finding.code)
            is_mended = edits_for is not None and file.add(list(edits_for(file, finding)))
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


def _set_up_workers(file: EditedFile) -> Iterator[Edit]:
    """Yield the edits that give each pool, loader or process a `WorkerSetup`."""
    names: dict[str, str] = {}  # By the class's text.
    for call, fixes in sorted(file.fixes.items(), key=lambda pair: pair[0].lineno):
        text, kind = worker_setup.class_text(fixes), fixes[0].kind
        if extension := list(_extend_setup(file, call, fixes)):
            yield from extension
            continue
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


def _extend_setup(file: EditedFile, call: ast.Call, fixes: list[StateFix]) -> Iterator[Edit]:
    """Yield the edits that add to the `WorkerSetup` which a call has, if no other call has it."""
    name = last_word(getattr(worker_setup.own_function(fixes[0].kind, call), "func", call))
    classes = [node for node in file.source.nodes(ast.ClassDef) if node.name == name]
    uses = [node for node in file.source.nodes(ast.Name) if node.id == name]
    if not name.startswith(worker_setup.CLASS_NAME) or len(classes) != 1 or len(uses) != 1:
        return
    methods = {node.name: node for node in classes[0].body if isinstance(node, ast.FunctionDef)}
    if not {"__getstate__", "__setstate__"} <= methods.keys():
        return
    returning, last = methods["__getstate__"].body[-1], methods["__setstate__"].body[-1]
    states = [node for node in ast.walk(returning) if isinstance(node, ast.Tuple)]
    if not states or ast.unparse(states[0].elts[0]) != "self.function":
        return
    imports, values, setting = worker_setup.class_parts(fixes, len(states[0].elts))
    present = set(map(ast.unparse, methods["__setstate__"].body))
    setting = [line for line in setting if not (line.startswith("global ") and line in present)]
    before_return, after_last = file.offset(returning.lineno), file.whole_lines(last, last)[1]
    for at, node, lines in ((before_return, returning, imports), (after_last, last, setting)):
        indent = file.lines[node.lineno - 1][: node.col_offset]
        yield Edit(at, at, 0, "".join(f"{indent}{line}\n" for line in lines))
    end = file.extent(states[0].elts[-1])[1]
    yield Edit(end, end, 0, values)

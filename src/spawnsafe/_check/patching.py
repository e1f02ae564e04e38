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

from .._inspect.source_files import source_at
from . import source_changes, worker_setup
from .edits import Edit, EditedFile
from .findings import Finding


def make_patch(findings: list[Finding]) -> tuple[bytes, list[Finding]]:
    """Return a unified diff, with paths from the current folder, and the findings that it mends."""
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

"""Holds the edits to one of the user's files, and keeps its encoding and line ends."""

from __future__ import annotations

import ast
import collections
import io
import re
import tokenize
from typing import Any, NamedTuple

from .._inspect.source_files import Source, first_line, source_at, span
from .findings import StateFix


class Edit(NamedTuple):
    """Replaces the text between two offsets. Insertions at one offset go in the order of `rank`."""

    start: int
    end: int
    rank: int
    text: str


class EditedFile:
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

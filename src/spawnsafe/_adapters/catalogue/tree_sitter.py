"""tree-sitter: a worker gets a language from its own import of the grammar, and a new parser."""

from __future__ import annotations

import sys
from typing import Any

from ..._compat import layout
from ..._inspect import names
from ..._pickling.recipes import Recipe, Refusal, attempt, reducer
from ..._pickling.reopening import IN_WORKER


@reducer("tree_sitter.Language")
def _reduce_language(language: Any, _attachments: object) -> Recipe:
    """A grammar's package is named `tree_sitter_*`, and has functions named `language*`."""
    for module in [name for name in sys.modules if name.startswith("tree_sitter_")]:
        for name, value in layout.namespace_of(sys.modules[module]).copy().items():
            is_grammar = name.startswith("language") and type(value) is type(len)
            if is_grammar and type(language)(value()) == language:
                return Recipe(attempt, ("a language", _make_language, (module, name)))
    raise Refusal("It is a tree-sitter language from no imported grammar.", IN_WORKER)


def _make_language(module: str, function: str) -> object:
    import tree_sitter

    return tree_sitter.Language(names.load_global(module, function)())


@reducer("tree_sitter.Parser")
def _reduce_parser(parser: Any, _attachments: object) -> Recipe:
    ranges = [
        ((*each.start_point,), (*each.end_point,), each.start_byte, each.end_byte)
        for each in parser.included_ranges
    ]
    return Recipe(attempt, ("a parser", _make_parser, (parser.language, ranges, parser.logger)))


def _make_parser(language: Any, ranges: list[Any], logger: Any) -> object:
    from tree_sitter import Parser, Range

    return Parser(language, included_ranges=[Range(*each) for each in ranges], logger=logger)

"""lxml: a parser is made again with the same options, which it keeps in C."""

from __future__ import annotations

import gc
from typing import Any

from lxml import etree

from .._compat import struct_access
from .._pickling.recipes import Recipe, Refusal, attempt, reducer

_COMMON = ("no_network", "recover", "huge_tree", "remove_blank_text", "remove_comments")
_COMMON_TOO = ("remove_pis", "collect_ids", "compact")
_OPTIONS = {
    etree.XMLParser: (
        *(*_COMMON, *_COMMON_TOO, "strip_cdata", "ns_clean"),
        *("attribute_defaults", "dtd_validation", "load_dtd"),
    ),
    etree.HTMLParser: (*_COMMON, *_COMMON_TOO, "default_doctype"),
}


@reducer(etree.XMLParser, etree.HTMLParser)
def _reduce_parser(parser: Any, _attachments: object) -> Recipe:
    base = next(base for base in _OPTIONS if isinstance(parser, base))
    options: dict[str, Any] = {
        name: struct_access.has_option(parser, base(**{name: False}), base(**{name: True}))
        for name in _OPTIONS[base]
    }
    if base is etree.XMLParser:  # This option has three values, and so two flags.
        without, internal, every = (base(resolve_entities=how) for how in (False, "internal", True))
        options["resolve_entities"] = (
            struct_access.has_option(parser, without, internal) and "internal"
        )
        if struct_access.has_option(parser, without, every) and struct_access.has_option(
            parser, internal, every
        ):
            options["resolve_entities"] = True
    if type(parser) is not base or _parts(parser) != _parts(base(**options)):
        raise Refusal(
            "It is an lxml parser with a target, a schema or a class lookup, which it keeps in C.",
            "Create it in the worker, in a function given to spawnsafe.register_setup.",
        )
    options["encoding"] = struct_access.object_within(parser, bytes)
    return Recipe(attempt, ("an lxml parser", _make_parser, (base, options)))


def _parts(parser: Any) -> set[str]:
    """Return the kinds of object that a parser holds, less those which it makes on first use."""
    kinds = {type(part).__name__ for part in gc.get_referents(parser)}
    return {kind for kind in kinds if "Context" not in kind and kind != "bytes"}


def _make_parser(base: Any, options: dict[str, Any]) -> object:
    return base(**options)

"""lxml: a parser is made again with the same options, which it keeps in C."""

from __future__ import annotations

import gc
from typing import Any

from ..._compat import struct_access
from ..._pickling.recipes import Recipe, Refusal, attempt, reducer

_COMMON_OPTIONS = (
    *("no_network", "recover", "huge_tree", "remove_blank_text", "remove_comments", "remove_pis"),
    *("collect_ids", "compact"),
)
_XML_OPTIONS = ("strip_cdata", "ns_clean", "attribute_defaults", "dtd_validation", "load_dtd")


@reducer("lxml.etree.XMLParser", "lxml.etree.HTMLParser")
def _reduce_parser(parser: Any, _attachments: object) -> Recipe:
    from lxml import etree

    is_xml = isinstance(parser, etree.XMLParser)
    base = etree.XMLParser if is_xml else etree.HTMLParser

    def has(option: str, off: object = False, on: object = True) -> bool:
        return struct_access.has_option(parser, lambda value: base(**{option: value}), off, on)

    names = _COMMON_OPTIONS + (_XML_OPTIONS if is_xml else ("default_doctype",))
    options: dict[str, Any] = {name: has(name) for name in names}
    if is_xml:  # This option is False, "internal" or True, and so takes two flags.
        options["resolve_entities"] = has("resolve_entities", on="internal") and "internal"
        if has("resolve_entities") and has("resolve_entities", off="internal"):
            options["resolve_entities"] = True
    if type(parser) is not base or _parser_parts(parser) != _parser_parts(base(**options)):
        raise Refusal(
            "It is an lxml parser with a target, a schema or a class lookup, which it keeps in C.",
            "Create it in the worker, in a function given to spawnsafe.register_setup.",
        )
    options["encoding"] = struct_access.object_within(parser, bytes)
    return Recipe(attempt, ("an lxml parser", _make_parser, (base, options)))


def _parser_parts(parser: Any) -> set[str]:
    """Name the types that a parser holds, less its encoding and the contexts made on first use."""
    types = {type(part).__name__ for part in gc.get_referents(parser)}
    return {name for name in types if "Context" not in name and name != "bytes"}


def _make_parser(base: Any, options: dict[str, Any]) -> object:
    return base(**options)

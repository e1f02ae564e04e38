"""Gives names to the interpreter's codec registries, a list and a dict that Python does not expose.

`recording` adds this module to the baseline as if it were a library, so the effects of
`codecs.register` and `codecs.register_error` are carried like any other change.
"""

import codecs
import gc
from typing import Any


def _find_registries() -> tuple[list[Any], dict[str, Any]]:
    def probe(_name: str) -> None:
        """A search function by which to recognise the list, since no other list holds it."""

    codecs.register(probe)
    holders = gc.get_referrers(probe, codecs.strict_errors)
    if not any(type(holder) is list and holder[-1] is probe for holder in holders):
        gc.unfreeze()  # `get_referrers` passes over what `gc.freeze()` has set aside.
        holders = gc.get_referrers(probe, codecs.strict_errors)
        gc.freeze()
    searches = next((h for h in holders if type(h) is list and h[-1] is probe), [])
    codecs.unregister(probe)
    dicts = (holder for holder in holders if type(holder) is dict)
    return searches, next((d for d in dicts if d.get("strict") is codecs.strict_errors), {})


search_functions, error_handlers = _find_registries()

"""The interpreter's codec registries. They are an ordinary list and dict, with no name in Python.

The baseline records this module as it does a library's, so changes to them are carried.
"""

import codecs
import gc
from typing import Any


def _find() -> tuple[list[Any], dict[str, Any]]:
    def probe(_name: str) -> None:
        """No other list holds this."""

    codecs.register(probe)
    holders = gc.get_referrers(probe, codecs.strict_errors)
    if not any(type(holder) is list and holder[-1] is probe for holder in holders):
        gc.unfreeze()  # The search passes over what `gc.freeze()` has set aside.
        holders = gc.get_referrers(probe, codecs.strict_errors)
        gc.freeze()
    searches = next((h for h in holders if type(h) is list and h[-1] is probe), [])
    codecs.unregister(probe)
    dicts = (holder for holder in holders if type(holder) is dict)
    return searches, next((d for d in dicts if d.get("strict") is codecs.strict_errors), {})


search_functions, error_handlers = _find()

"""The interpreter's codec registries. They are an ordinary list and dict, with no name in Python.

The baseline records this module as it does a library's, so changes to them are carried.
"""

import codecs
import encodings
import gc

_parts = (encodings.search_function, codecs.strict_errors)
_was_frozen = not any(type(holder) is list for holder in gc.get_referrers(_parts[0]))
if _was_frozen:  # The search passes over what `gc.freeze()` has set aside.
    gc.unfreeze()
_holders = gc.get_referrers(*_parts)
if _was_frozen:
    gc.freeze()
search_functions = next((h for h in _holders if type(h) is list and _parts[0] in h[:9]), [])
error_handlers = next((h for h in _holders if type(h) is dict and h.get("strict") is _parts[1]), {})
del _parts, _holders, _was_frozen

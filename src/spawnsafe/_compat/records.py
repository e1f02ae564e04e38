"""A `NamedTuple` that is quick to define. Its users need `from __future__ import annotations`.

`typing.NamedTuple` compiles every annotation, which would cost each worker a tenth of its start-up.
"""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

__all__ = ["NamedTuple"]

if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _Record(type):
        def __new__(cls, name, _bases, body):
            fields = list(body["__annotations__"])
            defaults = [body.pop(field) for field in fields if field in body]
            record = collections.namedtuple(name, fields, defaults=defaults)
            for key, value in body.items():
                if callable(value) or not key.startswith("__") or key in ("__module__", "__doc__"):
                    setattr(record, key, value)
            return record

    NamedTuple = type.__new__(_Record, "NamedTuple", (), {})

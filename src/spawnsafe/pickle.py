"""pickle's interface, for files that hold lambdas, closures and local classes.

Loading a pickle runs code, so load only files that you trust.
"""

from __future__ import annotations

import copyreg as _copyreg
import io as _io
import pickle as _pickle
import typing as _typing
from pickle import (
    DEFAULT_PROTOCOL,
    HIGHEST_PROTOCOL,
    PickleBuffer,
    PickleError,
    PicklingError,
    Unpickler,
    UnpicklingError,
    load,
    loads,
)

from ._saving import reducers as _reducing

__all__ = [
    "DEFAULT_PROTOCOL",
    "HIGHEST_PROTOCOL",
    "PickleBuffer",
    "PickleError",
    "Pickler",
    "PicklingError",
    "Unpickler",
    "UnpicklingError",
    "dump",
    "dumps",
    "load",
    "loads",
]


class Pickler(_pickle.Pickler):
    """Saves by value the functions and classes that another program could not import."""

    _reducer: _reducing.Reducer | None = None

    def reducer_override(self, obj: _typing.Any) -> _typing.Any:
        if self._reducer is None:
            self._reducer = _reducing.Reducer()
        # This raises for an unhashable class, as stock pickle's own lookup in that table does.
        is_registered = type(obj) in getattr(self, "dispatch_table", _copyreg.dispatch_table)
        return NotImplemented if is_registered else self._reducer(obj)

    def clear_memo(self) -> None:
        self._reducer = None
        super().clear_memo()

    def dump(self, obj: _typing.Any) -> None:
        """Write an object. Raise PicklingError, with its path, for a part that cannot be saved."""
        try:
            super().dump(obj)
        except (OSError, MemoryError, RecursionError):
            raise
        except Exception as error:
            from ._saving.save_errors import describe_unsavable

            if text := describe_unsavable(obj):
                raise PicklingError(text) from error
            raise


def dump(
    obj: object, file: _typing.IO[bytes], protocol: int | None = None, **options: _typing.Any
) -> None:
    """Write an object to an open file. The options are those of `pickle.dump`."""
    Pickler(file, protocol, **options).dump(obj)


def dumps(obj: object, protocol: int | None = None, **options: _typing.Any) -> bytes:
    """Return an object's pickle. The options are those of `pickle.dumps`."""
    file = _io.BytesIO()
    dump(obj, file, protocol, **options)
    return file.getvalue()

"""Brings an exception back from a worker, even if a part of it cannot be pickled or loaded.

The worker of a supervised pool or executor sends each exception of the `__cause__` chain both whole
and in pieces. If the whole does not load, the parent rebuilds it from the pieces that do.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import graph, names
from .._pickling import failed_calls, instances
from .._pickling.placeholder import Obstacle, Placeholder, error_summary

_MOST_CAUSES = 16


class _Packed(NamedTuple):
    """An exception's pickle, and the pieces from which to make it if that does not load."""

    whole: bytes | None  # None, here and below, where pickling has failed.
    cls: bytes | None
    text: str
    new_args: _Piece
    arguments: list[_Piece]
    fields: list[tuple[str, _Piece]]
    attributes: list[tuple[str, _Piece]]


class _Piece(NamedTuple):
    pickled: bytes | None
    plain: object  # The value if it is plain data, and otherwise a description.
    is_plain: bool


class RemoteException:
    """Loads as `error`, whose `__cause__` is then the worker's traceback, `remote(text)`."""

    def __init__(self, error: BaseException, text: str | None, remote: type, pickler: Any) -> None:
        failed_calls.annotate(error)
        self._chain = [error]
        while (cause := self._chain[-1].__cause__) is not None and len(self._chain) < _MOST_CAUSES:
            if any(cause is earlier for earlier in self._chain):
                break
            self._chain.append(cause)
        self._text = text or '\n"""\n{}"""'.format("".join(traceback.format_exception(error)))
        self._remote = remote
        self._pickler = pickler

    def __reduce__(self) -> tuple[Any, ...]:
        chain = list(map(self._pack, self._chain))
        return _load_chain, (chain, self._remote, self._text, self._pickler.loads)

    def _dump(self, value: object) -> bytes | None:
        try:
            return bytes(self._pickler.dumps(value))
        except (Exception, SystemExit):  # `_from_pieces` names what is missing.
            return None

    def _pack(self, error: BaseException) -> _Packed:
        whole = self._dump(error)

        def piece(value: object) -> _Piece:
            if _is_cheap_to_send_twice(value):
                return _Piece(None, value, True)
            # Pickling a part of `whole` again could be costly, or duplicate a handle twice.
            pickled = self._dump(value) if whole is None else None
            return _Piece(pickled, names.describe(type(value)), False)

        (_, arguments), *fields = instances.exception_fields(error)
        is_builtin = instances.is_builtin_exception(type(error))
        return _Packed(
            whole,
            self._dump(type(error)),
            error_summary(error),
            piece(instances.exception_new_args(error) if is_builtin else error),
            list(map(piece, arguments)),
            [(name, piece(value)) for name, value in fields],
            [(name, piece(value)) for name, value in graph.attributes(error)],
        )


def _is_cheap_to_send_twice(value: Any) -> bool:
    is_text = type(value) is str or type(value) is bytes
    return len(value) < 1 << 20 if is_text else graph.is_plain(value)


def _load_chain(
    chain: list[_Packed], remote: type, text: str, loads: Callable[[bytes], Any]
) -> object:
    error, *causes = (_unpack(packed, loads) for packed in chain)
    effect = error
    for cause in (remote(text), *causes):  # A frozen dataclass would refuse a plain assignment.
        instances.fill_exception(effect, ([("__cause__", cause)], []))
        effect = cause
    return error


def _unpack(packed: _Packed, loads: Callable[[bytes], Any]) -> BaseException:
    with contextlib.suppress(Exception, SystemExit):  # Its pieces may still load.
        error = loads(packed.whole or b"")
        if isinstance(error, BaseException):
            return error
    try:
        return _from_pieces(packed, loads)
    except (Exception, SystemExit) as failure:
        return NotCarriedError(
            f"A worker raised {packed.text}\n"
            f"  That exception could not be rebuilt here ({error_summary(failure)}).\n"
            "  Define its class where this process can import it, or raise a built-in one."
        )


def _from_pieces(packed: _Packed, loads: Callable[[bytes], Any]) -> BaseException:
    def value_of(piece: _Piece, name: str | None = None) -> Any:
        if piece.is_plain:
            return piece.plain
        with contextlib.suppress(Exception, SystemExit):  # The lines below say that it is missing.
            return loads(piece.pickled or b"")
        if name is None:  # `str(error)` prints the arguments and fields, so these must not raise.
            return f"<{piece.plain}, not carried>"
        cause = f"It is {piece.plain}, and the exception could not be sent with it."
        remedy = "Give the exception plain values, such as the text that it needs."
        path = f"{cls.__name__}.{name}"
        return Placeholder(Obstacle(cause, remedy, path, "stayed in the worker"))

    if packed.cls is None:
        raise TypeError("its class cannot be pickled")
    cls, new_args = loads(packed.cls), value_of(packed.new_args)
    if type(new_args) is not tuple:
        raise TypeError("its parts cannot be pickled")
    error: BaseException = instances.make_exception(cls, new_args)
    fields = [("args", tuple(map(value_of, packed.arguments)))]
    fields += ((name, value_of(piece)) for name, piece in packed.fields)
    attributes = [(name, value_of(piece, name)) for name, piece in packed.attributes]
    instances.fill_exception(error, (fields, attributes))
    return error

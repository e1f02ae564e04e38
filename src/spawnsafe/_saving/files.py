"""`spawnsafe.save` and `spawnsafe.load`, which choose between a pickle and torch's container."""

from __future__ import annotations

import importlib
import os
import pickle as stock
import sys
import zipfile
from typing import Any, BinaryIO

from .. import pickle
from .atomic_file import replacing

_PROTOCOL = 5
# How files begin. Before 1.6, `torch.save` wrote no zip archive, and pickled a magic number first.
_ZIP, _OLD_TORCH = b"PK\x03\x04", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_PICKLE_STARTS = {stock.PROTO + bytes([number]) for number in range(2, stock.HIGHEST_PROTOCOL + 1)}


class _HoldsTensors(BaseException):
    """Makes `save` start again with torch. `Pickler.dump` would try to explain an `Exception`."""


class _TensorlessPickler(pickle.Pickler):
    _tensor_types: tuple[Any, ...] = ()

    def reducer_override(self, obj: Any) -> Any:
        if not self._tensor_types and "torch" in sys.modules:  # A `__reduce__` may import torch.
            names = ("Tensor", "UntypedStorage", "TypedStorage")
            self._tensor_types = tuple(getattr(sys.modules["torch"], name, ()) for name in names)
        if issubclass(type(obj), self._tensor_types):
            raise _HoldsTensors
        return super().reducer_override(obj)


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Save an object, with the lambdas, closures and local classes that it holds.

    If that fails, or the process is killed, a file that was there stays whole. An object that holds
    tensors is saved in torch's container, and any other as a pickle.
    """
    try:
        with replacing(path) as file:
            _TensorlessPickler(file, _PROTOCOL).dump(obj)
        return
    except _HoldsTensors:
        pass
    with replacing(path) as file:
        try:
            sys.modules["torch"].save(obj, file, pickle_module=pickle)
        except RuntimeError as error:
            # After Ctrl-C or a failed write, torch fails to close its archive: "unexpected pos".
            cause = error.__context__
            if "unexpected pos" not in str(error) or cause is None:
                raise
            raise cause from cause.__cause__


def load(path: str | os.PathLike[str], *, map_location: Any = None) -> Any:
    """Load what `save` has saved. That runs code, so load only files that you trust.

    `map_location` is torch's. Raises UnpicklingError for a newer, truncated or foreign file.
    """
    name = os.fsdecode(path)
    with open(name, "rb") as file:
        start = file.read(len(_OLD_TORCH))
        if problem := _find_problem(file, start):
            raise stock.UnpicklingError(f"{name} cannot be loaded: {problem}.")
        file.seek(0)
        try:
            if start.startswith((_ZIP, _OLD_TORCH)):
                return _import_torch().load(file, map_location=map_location, weights_only=False)
            return stock.load(file)
        except EOFError as error:
            raise stock.UnpicklingError(f"{name} cannot be loaded: it is truncated.") from error
        except stock.UnpicklingError as error:
            raise stock.UnpicklingError(f"{name} cannot be loaded: {error}") from error.__cause__


def _find_problem(file: BinaryIO, start: bytes) -> str | None:
    """Return what is wrong with a file, as far as that shows before any of it is run."""
    if any(len(start) < len(whole) and whole.startswith(start) for whole in (_ZIP, b"\x80\x05")):
        return "it is truncated" if start else "it is empty, or was truncated"
    if start.startswith(_ZIP):
        try:
            with zipfile.ZipFile(file) as archive:
                has_pickle = any(name.endswith("/data.pkl") for name in archive.namelist())
        except (zipfile.BadZipFile, OSError):
            return "it is a truncated or damaged archive"
        return None if has_pickle else "it is an archive, but not one that spawnsafe or torch saved"
    if start[:2] not in _PICKLE_STARTS:  # A protocol under 16 might be that of a future Python.
        is_newer = start[:1] == stock.PROTO and stock.HIGHEST_PROTOCOL < start[1] < 16
        return "it needs a newer Python" if is_newer else "it is not a file that spawnsafe saved"
    file.seek(-1, os.SEEK_END)
    return None if file.read() == stock.STOP or start == _OLD_TORCH else "it is truncated"


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise stock.UnpicklingError("it holds tensors, and torch is not installed.") from error

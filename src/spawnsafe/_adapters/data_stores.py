"""h5py and LMDB: a worker opens the same file again, since the libraries' handles live in C.

Reducers run in the parent, and their recipes in a worker (see `registry`). This file is loaded if
either library is imported, so it imports neither at the top.
"""

from __future__ import annotations

import operator
import os
import sys
from typing import Any

from .._compat import struct_access
from .._pickling import recipes
from .._pickling.recipes import Attachments, Call, Recipe, Refusal, attempt, identity, reducer
from .registry import is_imported, register

# --- h5py: groups and datasets are looked up by name in the reopened file ---


def _reopened_file(obj: Any, attachments: Attachments) -> Call:
    """Return the call that opens the file of an h5py object. All objects of one file share it."""
    if not obj.id.valid:
        raise Refusal("It belongs to an HDF5 file that has been closed.", "Open the file again.")
    file = obj.file
    if file.driver in ("core", "fileobj"):
        raise Refusal(
            f"It belongs to an HDF5 file with the {file.driver!r} driver, which has no path.",
            "Open the file in the worker.",
        )
    attachments.loads_per_worker = True
    calls: dict[object, Call] = attachments.notes.setdefault("hdf5", {})
    if file.id.fileno not in calls:
        if file.mode != "r":
            file.flush()  # Fork would copy what is still in HDF5's cache.
        arguments = (_path_of(file), file.driver, file.mode == "r" and file.swmr_mode)
        calls[file.id.fileno] = Call(attempt, "an HDF5 file", _open_file, arguments)
    return calls[file.id.fileno]


def _path_of(file: Any) -> str:
    """Return an absolute path. `file.filename` may be relative to an earlier working directory."""
    name: str = file.filename
    if file.driver != "sec2" or os.name == "nt":  # "sec2" is the default driver, on one descriptor.
        return os.path.abspath(name)
    descriptor = file.id.get_vfd_handle()
    for path in (os.path.abspath(name), os.path.realpath(f"/proc/self/fd/{descriptor}")):
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
            return str(path)
    raise FileNotFoundError(f"{name} has been moved or deleted")


def _open_file(path: str, driver: str, swmr: bool) -> Any:
    import h5py

    # Read-only, since HDF5 allows one writer, and unlocked, since the parent may be that writer.
    return h5py.File(path, "r", driver=driver, swmr=swmr, locking=False)


@reducer("h5py._hl.files.File")
def _reduce_file(file: Any, attachments: Attachments) -> Recipe:
    reopened = _reopened_file(file, attachments)
    if type(file) is sys.modules["h5py"].File:
        return Recipe(identity, (reopened,), attributes=False)
    arguments = (type(file), reopened, [(k, v) for k, v in vars(file).items() if k[:1] != "_"])
    return Recipe(attempt, ("an HDF5 file", _as_subclass, arguments), attributes=False)


def _as_subclass(cls: Any, file: Any, public_attributes: list[tuple[str, Any]]) -> Any:
    instance = cls.__new__(cls)
    vars(instance).update(vars(file), **dict(public_attributes))
    return instance


@reducer("h5py._hl.group.Group", "h5py._hl.dataset.Dataset", "h5py._hl.datatype.Datatype")
def _reduce_member(member: Any, attachments: Attachments) -> Recipe:
    arguments = (_reopened_file(member, attachments), member.name)
    return Recipe(attempt, ("part of an HDF5 file", operator.getitem, arguments), attributes=False)


@reducer("h5py._hl.attrs.AttributeManager")
def _reduce_attributes(manager: Any, _attachments: Attachments) -> Recipe:
    h5py = sys.modules["h5py"]
    cls = h5py.Dataset if isinstance(manager._id, h5py.h5d.DatasetID) else h5py.Group
    arguments = (cls(manager._id), "attrs")
    return Recipe(attempt, ("HDF5 attributes", getattr, arguments), attributes=False)


def _capture_h5py() -> dict[str, Any]:
    config = sys.modules["h5py"].get_config()
    return {name: getattr(config, name) for name in ("track_order", "complex_names", "bool_names")}


def _restore_h5py(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(sys.modules["h5py"].get_config(), name, value)


register("h5py", _capture_h5py, _restore_h5py)
recipes.REFUSAL_CHECKS["h5py._hl.base.HLObject"] = lambda x: not x.id.valid or x.file.mode != "r"

# --- LMDB: environments are opened again, and read transactions begun again ---

_MAX_DATABASES = 128  # A generous guess: an environment does not tell its own `max_dbs`.
_DEFAULT_MAX_READERS = 126  # That of `lmdb.open`.


def register_lmdb() -> None:
    """Register the reducers by type, since lmdb's compiled classes claim to be in `builtins`."""
    if is_imported("lmdb"):
        reducer(sys.modules["lmdb"].Environment)(_reduce_environment)
        reducer(sys.modules["lmdb"].Transaction)(_reduce_transaction)


def _reduce_environment(environment: Any, attachments: Attachments) -> Recipe:
    attachments.loads_per_worker = True
    info = environment.info()
    max_readers = info["max_readers"] or _DEFAULT_MAX_READERS
    options = {**environment.flags(), "map_size": info["map_size"], "max_readers": max_readers}
    path = os.path.abspath(environment.path())
    return Recipe(attempt, ("an LMDB environment", _open_environment, (path, options)))


def _open_environment(path: str, options: dict[str, Any]) -> Any:
    import lmdb

    return lmdb.open(path, create=False, max_dbs=_MAX_DATABASES, **options)


def _reduce_transaction(transaction: Any, _attachments: Attachments) -> Recipe:
    """A worker begins a new read transaction, so the parent's must see the latest main database."""
    environment: Any = struct_access.object_within(transaction, sys.modules["lmdb"].Environment)
    if (
        environment is None
        or transaction.id() != environment.info()["last_txnid"]
        or transaction.stat() != environment.stat()
    ):
        raise Refusal(
            "It is an LMDB transaction that writes, reads a named database, or has been overtaken.",
            "Keep the environment, and call begin() on it in the worker.",
        )
    with transaction.cursor() as cursor:  # Only a key's type shows whether `buffers=True`.
        uses_buffers = cursor.first() and type(cursor.key()) is memoryview
    return Recipe(attempt, ("an LMDB transaction", _begin, (environment, uses_buffers)))


def _begin(environment: Any, uses_buffers: bool) -> Any:
    return environment.begin(buffers=uses_buffers)

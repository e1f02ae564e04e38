"""h5py: files are opened again, and groups and datasets looked up in them by name."""

from __future__ import annotations

import operator
import os
from typing import Any

import h5py

from .._pickling.recipes import (
    REFUSAL_CHECKS,
    Attachments,
    Call,
    Recipe,
    Refusal,
    attempt,
    identity,
    reducer,
)

_FILE = "an HDF5 file"


def _file_stand_in(obj: Any, attachments: Attachments) -> Call:
    """Return one stand-in for each open file."""
    if not obj.id.valid:
        raise Refusal("It belongs to an HDF5 file that has been closed.", "Open the file again.")
    file = obj.file
    if file.driver in ("core", "fileobj"):
        raise Refusal(
            f"It belongs to an HDF5 file with the {file.driver!r} driver, which has no path.",
            "Open the file in the worker.",
        )
    attachments.one_each = True
    known = attachments.notes.setdefault("hdf5", {})
    if file.id.fileno not in known:
        if file.mode != "r":
            file.flush()  # Fork would copy what is still in the library's cache.
        swmr = file.mode == "r" and file.swmr_mode
        known[file.id.fileno] = Call(attempt, _FILE, _open, (_path_of(file), file.driver, swmr))
    stand_in: Call = known[file.id.fileno]
    return stand_in


def _path_of(file: Any) -> str:
    """The name may be relative to a directory that the program has since left."""
    name: str = file.filename
    if file.driver != "sec2" or os.name == "nt":
        return os.path.abspath(name)
    descriptor = file.id.get_vfd_handle()
    for path in (os.path.abspath(name), os.path.realpath(f"/proc/self/fd/{descriptor}")):
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
            return str(path)
    raise FileNotFoundError(f"{name} has been moved or deleted")


def _open(path: str, driver: str, swmr: bool) -> Any:
    # Read-only, since HDF5 allows one writer, and unlocked, since the parent may be that writer.
    return h5py.File(path, "r", driver=driver, swmr=swmr, locking=False)


@reducer(h5py.File)
def _reduce_file(file: Any, attachments: Attachments) -> Recipe:
    made = _file_stand_in(file, attachments)
    if type(file) is h5py.File:
        return Recipe(identity, (made,), (), False)
    own = [(k, v) for k, v in vars(file).items() if not k.startswith("_")]
    return Recipe(attempt, (_FILE, _as_subclass, (type(file), made, own)), (), False)


def _as_subclass(cls: Any, file: Any, attributes: list[tuple[str, Any]]) -> Any:
    made = cls.__new__(cls)
    vars(made).update(vars(file), **dict(attributes))
    return made


@reducer(h5py.Group, h5py.Dataset, h5py.Datatype)
def _reduce_member(member: Any, attachments: Attachments) -> Recipe:
    parts = (_file_stand_in(member, attachments), member.name)
    return Recipe(attempt, ("part of an HDF5 file", operator.getitem, parts), (), False)


@reducer(h5py.AttributeManager)
def _reduce_attributes(attributes: Any, _attachments: Attachments) -> Recipe:
    identifier = attributes._id
    wrapper = h5py.Dataset if isinstance(identifier, h5py.h5d.DatasetID) else h5py.Group
    return Recipe(attempt, ("HDF5 attributes", getattr, (wrapper(identifier), "attrs")), (), False)


REFUSAL_CHECKS[h5py.HLObject] = lambda obj: not obj.id.valid or obj.file.mode != "r"

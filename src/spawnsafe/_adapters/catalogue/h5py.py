"""h5py: groups and datasets are looked up by name in the reopened file."""

from __future__ import annotations

import sys
from typing import Any

from ..._libraries.recorded_opens import FileStamp, hdf5_files
from ..._pickling import recipes
from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import Reopening, held_file, reader
from ..registry import register


def _hdf5_file(obj: Any, attachments: Attachments) -> tuple[object, dict[str, Any]]:
    """Return the file of an h5py object, and the options with which to open that."""
    if not obj.id.valid:
        raise Refusal("It belongs to an HDF5 file that has been closed.", "Open the file again.")
    file = obj.file
    if file.driver in ("core", "fileobj"):
        raise Refusal(
            f"It belongs to an HDF5 file with the {file.driver!r} driver, which has no path.",
            "Open the file in the worker.",
        )
    stamp = hdf5_files.get(file.id.fileno)
    if stamp is None:  # "sec2" is the default driver, on one descriptor.
        is_plain = file.driver == "sec2"
        descriptor = file.id.get_vfd_handle() if is_plain else None
        stamp = held_file(file.filename, attachments, descriptor)
        stamp = stamp if is_plain else FileStamp.of(file.filename)
    if file.mode != "r":
        file.flush()  # Fork would copy what is still in HDF5's cache.
    if file.mode != "r" or file.swmr_mode:
        stamp = stamp.allowing_writes()
    # Read-only, since HDF5 allows one writer, and unlocked, since the parent may be that writer.
    options = {"driver": file.driver, "swmr": file.mode == "r" and file.swmr_mode, "locking": False}
    if not stamp.status and file.driver != "sec2":  # The name is a URL, or a pattern for several.
        return file.filename if "://" in stamp.name else stamp.path, options
    return stamp, options


@reader("h5py._hl.files.File")
def _describe_file(file: Any, attachments: Attachments) -> Reopening:
    return Reopening(_open_file, _hdf5_file(file, attachments))


def _open_file(path: str, options: dict[str, Any]) -> Any:
    import h5py

    return h5py.File(path, "r", **options)


@reader("h5py._hl.group.Group", "h5py._hl.dataset.Dataset", "h5py._hl.datatype.Datatype")
def _describe_member(member: Any, attachments: Attachments) -> Reopening:
    return Reopening(_open_member, (*_hdf5_file(member, attachments), member.name))


def _open_member(path: str, options: dict[str, Any], name: str) -> Any:
    return _open_file(path, options)[name]


@reader("h5py._hl.attrs.AttributeManager")
def _describe_attributes(manager: Any, attachments: Attachments) -> Reopening:
    h5py = sys.modules["h5py"]
    cls = h5py.Dataset if isinstance(manager._id, h5py.h5d.DatasetID) else h5py.Group
    return _describe_member(cls(manager._id), attachments)._replace(function=_open_attributes)


def _open_attributes(path: str, options: dict[str, Any], name: str) -> Any:
    return _open_member(path, options, name).attrs


def _capture_h5py() -> dict[str, Any]:
    config = sys.modules["h5py"].get_config()
    return {name: getattr(config, name) for name in ("track_order", "complex_names", "bool_names")}


def _restore_h5py(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(sys.modules["h5py"].get_config(), name, value)


register("h5py", _capture_h5py, _restore_h5py)
# A worker only reads, so a holder with a `__getstate__` of its own may know better.
for _name in ("files.File", "group.Group", "dataset.Dataset", "datatype.Datatype"):
    recipes.REFUSAL_CHECKS[f"h5py._hl.{_name}"] = lambda x: not x.id.valid or x.file.mode != "r"

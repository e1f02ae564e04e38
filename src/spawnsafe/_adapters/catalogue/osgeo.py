"""GDAL: a worker opens a raster again, on first use. Its options are recorded calls."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import Reopening, descriptor_of, held_file, reader

_REMEDY = "Make it with spawnsafe.remade(), or in the worker."


@reader("osgeo.gdal.Dataset")
def _describe_dataset(dataset: Any, attachments: Attachments) -> Reopening:
    if dataset.GetLayerCount():
        raise Refusal("It is a GDAL dataset with layers, whose filters cannot be read.", _REMEDY)
    name = dataset.GetDescription()
    if "open_options" in attachments.named or not os.path.isfile(name):
        raise Refusal("It is a GDAL dataset that its file's name alone may not open.", _REMEDY)
    file = held_file(name, attachments)
    if not _is_read_only(descriptor_of(file)):
        raise Refusal("It is a GDAL dataset that may have been opened for writing.", _REMEDY)
    return Reopening(_open_dataset, (file,))


def _is_read_only(descriptor: int | None) -> bool:
    """GDAL's bindings do not tell, so this asks the system."""
    if sys.platform == "win32":
        return False
    else:
        import fcntl

        flags = os.O_RDWR if descriptor is None else fcntl.fcntl(descriptor, fcntl.F_GETFL)
        return flags & os.O_ACCMODE == os.O_RDONLY


def _open_dataset(path: str) -> object:
    from osgeo import gdal

    return gdal.Open(path)


@reader("osgeo.gdal.Band")
def _describe_band(band: Any, attachments: Attachments) -> Reopening:
    dataset, number = vars(band).get("_parent_ds", lambda: None)(), band.GetBand()
    if dataset is None or not number or dataset.GetRasterBand(number).this != band.this:
        raise Refusal("It is an overview, a mask, or a band whose dataset is unknown.", _REMEDY)
    _describe_dataset(dataset, attachments)  # It may refuse.
    return Reopening(_open_band, (dataset, number))


def _open_band(dataset: Any, number: int) -> object:
    return dataset.GetRasterBand(number)

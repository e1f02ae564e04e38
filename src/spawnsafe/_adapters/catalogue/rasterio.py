"""rasterio: a worker opens a raster again, on first use."""

from __future__ import annotations

import os
from typing import Any

from ..._compat.interpreter import no_warnings
from ..._libraries.paths import deny
from ..._libraries.recorded_opens import opening_of
from ..._pickling import recipes
from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import (
    IN_WORKER,
    Reopening,
    file_of,
    is_remote,
    reader,
    refuse_closed,
    refuse_unrecorded,
    refuse_writer,
)


@reader("rasterio.io.DatasetReader")
def _describe_raster(raster: Any, attachments: Attachments) -> Reopening:
    name, opening = raster.name, opening_of(raster)
    if raster.closed:
        raise refuse_closed("a raster")
    options = {**raster.options, "driver": raster.driver}
    if opening is not None:  # `raster.options` lacks those that rasterio handles itself.
        options = {**opening.call.kwargs, "driver": raster.driver}
    if is_remote(name) or name.startswith(("/vsicurl", "/vsis3", "/vsigs", "/vsiaz")):
        return Reopening(_open_raster, (name, options), in_place=True)
    if name.startswith(("/vsimem", "/vsiriopener", "/vsipythonfilelike")):
        raise Refusal("It is a raster that reads from memory or through an opener.", IN_WORKER)
    file = file_of(raster, name, attachments)
    if file.status or not (":" in name or name.startswith("/vsi")):
        return Reopening(_open_raster, (file, options), in_place=True)
    # The name has a path inside it, as "NETCDF:sea.nc:depth" and "zip://maps.zip!a.tif" have.
    if opening is None or not opening.parts:
        raise refuse_unrecorded("a raster inside another file")
    folders = (part.path.removesuffix(part.name) for part in opening.parts)
    arguments = (name, options, next(filter(None, folders), None))
    return Reopening(_open_raster, arguments, in_place=True, other_files=opening.parts)


def _open_raster(
    raster: Any, name: str, options: dict[str, Any], folder: str | None = None
) -> None:
    import rasterio

    if folder is not None and not os.path.samefile(folder, os.curdir):
        raise FileNotFoundError(f"{name} is relative to {folder}, which is no longer current")
    parse = getattr(rasterio, "_parse_path", None) or rasterio.parse_path  # Public before 1.3.

    def initialise(fp: str) -> None:
        rasterio.io.DatasetReader.__init__(raster, parse(fp), **options)

    with no_warnings():  # The parent has had them, as for a missing geotransform.
        rasterio.env.ensure_env_with_credentials(initialise)(name)  # As `rasterio.open` does.


@recipes.never_carried("rasterio.io.DatasetWriter", "rasterio.io.BufferedDatasetWriter")
def _refuse_raster_writer(_raster: object) -> Refusal:
    return refuse_writer("a raster")


deny("A worker registers GDAL's drivers for itself.", "rasterio._env", "_have_registered_drivers")

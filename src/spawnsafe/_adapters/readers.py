"""Readers of sound, images, video, tables and tensors, which a worker opens again on first use.

Each `_describe_*` runs in the parent, and each `_open_*` in a worker (see `_pickling.reopening`).
`_libraries.recorded_opens` has the calls that made the objects. This file is loaded if any of its
libraries is imported, so it imports none at the top.
"""

from __future__ import annotations

import contextlib
import gc
import io
import operator
import os
import sys
from typing import Any

from .._compat import layout
from .._compat.interpreter import no_warnings
from .._inspect import names
from .._libraries.recorded_opens import (
    FileStamp,
    Opening,
    RecordedCall,
    opening_of,
    source_of,
    with_source,
)
from .._pickling import recipes
from .._pickling.recipes import Attachments, Recipe, Refusal, attempt, reducer
from .._pickling.reopening import (
    IN_WORKER,
    Reopening,
    file_of,
    held_file,
    opened,
    reader,
    refuse_unrecorded,
    refuse_writer,
)
from .registry import is_imported


def register_types() -> None:
    """Register the compiled classes whose names depend on their library's version."""
    if is_imported("safetensors"):
        reader(sys.modules["safetensors"].safe_open)(_describe_tensor_file)
    if is_imported("cv2"):
        _register_opencv(sys.modules["cv2"])


def _recorded(obj: object, what: str) -> Opening:
    opening = opening_of(obj)
    if opening is None:
        raise refuse_unrecorded(what)
    return opening


def _refuse_closed(what: str) -> Refusal:
    return Refusal(f"It is {what} that has been closed.", "Keep it open, or open it in the worker.")


def _repeat(obj: object, base: Any, call: RecordedCall) -> Any:
    return getattr(base, call.name)(obj, *call.args, **call.kwargs)


def _is_remote(name: str) -> bool:
    return "://" in name and not name.startswith(("file:", "zip:", "tar:", "gzip:"))


# --- soundfile ---


@reader("soundfile.SoundFile")
def _describe_sound(sound: Any, attachments: Attachments) -> Reopening:
    base = sys.modules["soundfile"].SoundFile
    if sound._file is None:
        return Reopening(vars, in_place=True, kept=("_name", "_mode", "_file"))
    if set(sound._mode) - set("rb"):
        raise refuse_writer("a sound file")
    if not base.seekable(sound) or isinstance(sound._name, int):
        raise Refusal("It is a sound file that reads a pipe or a bare descriptor.", IN_WORKER)
    is_named = isinstance(sound._name, (str, bytes, os.PathLike))
    source = file_of(sound, sound._name, attachments) if is_named else sound._name
    layout_names = ("samplerate", "channels", "subtype", "endian", "format")
    # Only a file with no header takes these, and needs them.
    options = {name: getattr(sound, name) for name in layout_names if sound.format == "RAW"}
    position = base.seek(sound, 0, os.SEEK_CUR)
    return Reopening(_open_sound, (source, options, position), in_place=True, kept=("_name",))


def _open_sound(sound: Any, source: Any, options: dict[str, Any], position: int) -> None:
    import soundfile

    if not isinstance(source, str):
        source.seek(0)
    soundfile.SoundFile.__init__(sound, source, **options)
    if position:
        soundfile.SoundFile.seek(sound, position)


# --- rasterio ---


@reader("rasterio.io.DatasetReader")
def _describe_raster(raster: Any, attachments: Attachments) -> Reopening:
    name, opening = raster.name, opening_of(raster)
    if raster.closed:
        raise _refuse_closed("a raster")
    options = {**raster.options, "driver": raster.driver}
    if opening is not None:  # `raster.options` lacks those that rasterio handles itself.
        options = {**opening.call.kwargs, "driver": raster.driver}
    if _is_remote(name) or name.startswith(("/vsicurl", "/vsis3", "/vsigs", "/vsiaz")):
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


# --- pyarrow ---


@reader("pyarrow.lib.OSFile", "pyarrow.lib.MemoryMappedFile")
def _describe_arrow_file(file: Any, attachments: Attachments) -> Reopening:
    if file.closed:
        raise _refuse_closed("a pyarrow file")
    if file.writable():
        raise refuse_writer("a pyarrow file")
    # The name has no attribute.
    paths = (p for p in gc.get_referents(file) if isinstance(p, (str, bytes, os.PathLike)))
    stamp = held_file(next(paths, ""), attachments, file.fileno())
    if stamp.status:  # pyarrow has the size from the time of opening.
        stamp = stamp._replace(status=(*stamp.status[:2], file.size(), *stamp.status[3:]))
    is_mapped = isinstance(file, sys.modules["pyarrow"].MemoryMappedFile)
    return Reopening(_open_arrow_file, (stamp, is_mapped, file.tell()))


def _open_arrow_file(path: str, is_mapped: bool, position: int) -> Any:
    import pyarrow

    file = pyarrow.memory_map(path) if is_mapped else pyarrow.OSFile(path)
    file.seek(position)
    return file


@reducer("pyarrow.lib.BufferReader")
def _reduce_buffer_reader(file: Any, _attachments: object) -> Recipe:
    buffer = next(p for p in gc.get_referents(file) if isinstance(p, sys.modules["pyarrow"].Buffer))
    return Recipe(attempt, ("a pyarrow file", _make_buffer_reader, (buffer, file.tell())))


def _make_buffer_reader(buffer: object, position: int) -> Any:
    import pyarrow

    file = pyarrow.BufferReader(buffer)
    file.seek(position)
    return file


def _arrow_source(opening: Opening) -> tuple[Any, RecordedCall]:
    """Return what a reader has been opened on, and the rest of the call."""
    source, file = source_of(opening.call), opening.file
    call = with_source(opening.call, None)
    filesystem = call.kwargs.get("filesystem")
    if "memory_pool" in call.kwargs:  # It belongs to this process, and does not affect results.
        call = call._replace(kwargs={**call.kwargs, "memory_pool": None})
    is_local = filesystem is None or type(filesystem).__name__ == "LocalFileSystem"
    if file is None or _is_remote(file.name):
        return source, call
    if not is_local or not file.status:
        raise Refusal("It is a pyarrow reader on a file system that cannot be checked.", IN_WORKER)
    return file, call


@reader("pyarrow.parquet.core.ParquetFile")
def _describe_parquet(file: Any, _attachments: Attachments) -> Reopening:
    if file.reader.closed:
        raise _refuse_closed("a Parquet file")
    base = sys.modules["pyarrow.parquet"].ParquetFile
    arguments = (base, *_arrow_source(_recorded(file, "a Parquet file")))
    return Reopening(_open_arrow_reader, arguments, in_place=True, kept=("common_metadata",))


@reader("pyarrow.ipc.RecordBatchFileReader")
def _describe_batch_file(file: Any, _attachments: Attachments) -> Reopening:
    base = sys.modules["pyarrow.ipc"].RecordBatchFileReader
    arguments = (base, *_arrow_source(_recorded(file, "an Arrow file")))
    return Reopening(_open_arrow_reader, arguments, in_place=True)


def _open_arrow_reader(obj: object, base: type, source: object, call: RecordedCall) -> None:
    _repeat(obj, base, with_source(call, opened(source)))


@reader("pyarrow.ipc.RecordBatchStreamReader")
def _describe_batch_stream(stream: Any, _attachments: Attachments) -> Reopening:
    """This one is not opened in place: pyarrow's C++ would crash on an empty instance."""
    opening = _recorded(stream, "an Arrow stream")
    source, call = _arrow_source(opening)
    if type(source) is FileStamp:
        can_start_again = os.path.isfile(source.path) or not os.path.exists(source.path)
    else:
        can_start_again = opening.start is not None or _is_buffer(source)
    if not can_start_again:
        raise Refusal("It is an Arrow stream from a source that is read only once.", IN_WORKER)
    arguments = (source, call, opening.start, stream.stats.num_record_batches)
    return Reopening(_open_batch_stream, arguments)


def _is_buffer(source: object) -> bool:
    return isinstance(source, (bytes, bytearray, memoryview, sys.modules["pyarrow"].Buffer))


def _open_batch_stream(source: Any, call: RecordedCall, start: int | None, count: int) -> Any:
    import pyarrow

    if start is not None:
        source.seek(start)
    call = with_source(call, opened(source))
    stream = pyarrow.ipc.RecordBatchStreamReader(*call.args, **call.kwargs)
    for _ in range(count):  # The stream has no index, and earlier messages may hold dictionaries.
        stream.read_next_batch()
    return stream


# --- safetensors ---


def _describe_tensor_file(file: Any, _attachments: Attachments) -> Reopening:
    opening = _recorded(file, "a safetensors file")
    try:
        file.metadata()
    except Exception:  # `SafetensorError`, after its `with` block.
        raise _refuse_closed("a safetensors file") from None
    return Reopening(_open_tensor_file, (opening.file, with_source(opening.call, None)))


def _open_tensor_file(path: str, call: RecordedCall) -> Any:
    import safetensors

    call = with_source(call, path)
    return safetensors.safe_open(*call.args, **call.kwargs)


# --- OpenCV ---

# These algorithms keep nothing from one call to the next. Those with a factory here have a getter
# and a setter for every option. The others need the record of their making.
_ALGORITHMS = {
    **dict.fromkeys(("SIFT", "BRISK", "AKAZE", "KAZE", "SimpleBlobDetector", "BFMatcher")),
    **{name: f"{name}_create" for name in ("ORB", "MSER", "GFTTDetector", "FastFeatureDetector")},
    **{name: f"{name}_create" for name in ("AgastFeatureDetector", "StereoBM", "StereoSGBM")},
    "CLAHE": "createCLAHE",
}


def _register_opencv(cv2: Any) -> None:
    reader(cv2.VideoCapture)(_describe_video)
    recipes.never_carried(cv2.VideoWriter)(lambda _: refuse_writer("a video"))
    for name, factory in _ALGORITHMS.items():
        if (cls := vars(cv2).get(name)) is not None:
            reducer(cls)(_reduce_algorithm)
            if factory is None:
                recipes.REFUSAL_CHECKS[cls] = lambda obj: opening_of(obj) is None


def _describe_video(video: Any, _attachments: Attachments) -> Reopening:
    cv2 = sys.modules["cv2"]
    base = cv2.VideoCapture
    raises = base.getExceptionMode(video)
    if not base.isOpened(video):
        return Reopening(_open_video, (None, None, [], 0, raises), in_place=True)
    opening = _recorded(video, "a video")
    file = opening.file
    if file is None or not file.status or file.path.startswith("/dev/"):
        raise Refusal("It reads a camera, a stream or a series of images, not a file.", IN_WORKER)
    calls = list(opening.later_calls.values())
    frame = int(base.get(video, cv2.CAP_PROP_POS_FRAMES))
    call = with_source(opening.call, None)
    return Reopening(_open_video, (file, call, calls, frame, raises), in_place=True)


def _open_video(
    video: Any, path: str | None, call: Any, calls: list[RecordedCall], frame: int, raises: bool
) -> None:
    import cv2

    base = cv2.VideoCapture
    base.__init__(video)
    if path is not None and not _repeat(video, base, with_source(call, path)._replace(name="open")):
        raise OSError("OpenCV cannot read it")
    for setting in calls:
        _repeat(video, base, setting)
    # Seeking is inexact in many formats. So repeat the parent's last seek, and read on from there.
    while base.get(video, cv2.CAP_PROP_POS_FRAMES) < frame and base.grab(video):
        pass
    if path is not None and base.get(video, cv2.CAP_PROP_POS_FRAMES) != frame:
        raise OSError(f"OpenCV cannot go to frame {frame}")
    base.setExceptionMode(video, raises)


def _reduce_algorithm(algorithm: Any, _attachments: object) -> Recipe:
    """An algorithm holds no file, and so is made at once."""
    cls = type(algorithm)
    if not layout.is_native(cls):
        raise Refusal(f"It is {names.describe(cls)}, which OpenCV cannot make.", IN_WORKER)
    factory = _ALGORITHMS[cls.__name__]
    call = RecordedCall(factory, (), {}) if factory else _recorded(algorithm, "an algorithm").call
    if call.name == "__init__":
        call = call._replace(name=cls.__name__)
    options = (name[3:] for name in dir(cls) if name.startswith("get"))
    settings = {
        f"set{option}": getattr(algorithm, f"get{option}")()
        for option in options
        if hasattr(cls, f"set{option}")
    }
    if cls.__name__ == "BFMatcher" and not algorithm.empty():
        settings["add"] = algorithm.getTrainDescriptors()
    if cls.__name__ == "SimpleBlobDetector" and "setParams" in settings:
        call = RecordedCall("SimpleBlobDetector_create", (), {})  # The program may reuse `Params`.
    return Recipe(attempt, (names.describe(cls), _make_algorithm, (call, settings)))


def _make_algorithm(call: RecordedCall, settings: dict[str, Any]) -> Any:
    import cv2

    algorithm = operator.attrgetter(call.name)(cv2)(*call.args, **call.kwargs)
    for name, value in settings.items():
        getattr(algorithm, name)(value)
    return algorithm


@reducer("cv2.SimpleBlobDetector.Params", "cv2.SimpleBlobDetector_Params")
def _reduce_blob_parameters(parameters: Any, _attachments: object) -> Recipe:
    fields = {name: getattr(parameters, name) for name in dir(parameters) if name[0] != "_"}
    return Recipe(attempt, ("a detector's parameters", _make_blob_parameters, (fields,)))


def _make_blob_parameters(fields: dict[str, Any]) -> Any:
    import cv2

    parameters = cv2.SimpleBlobDetector_Params()
    for name, value in fields.items():
        setattr(parameters, name, value)
    return parameters


# --- Pillow: a font is loaded again from its file, or from the bytes that it was read from ---


@reader("PIL.ImageFont.FreeTypeFont")
def _describe_font(font: Any, _attachments: Attachments) -> Reopening:
    opening, source = opening_of(font), vars(font).get("font_bytes")
    if source is None:  # FreeType maps the file, and keeps no descriptor by which to find it.
        source = (opening and opening.file) or FileStamp.of(font.path)
    options = (font.size, font.index, font.encoding, font.layout_engine)
    variations = [] if opening is None else list(opening.later_calls.values())
    kept = ("path", "size", "index", "encoding", "layout_engine")
    return Reopening(_open_font, (source, options, variations), in_place=True, kept=kept)


def _open_font(font: Any, source: Any, options: Any, variations: list[RecordedCall]) -> None:
    from PIL import ImageFont

    base = ImageFont.FreeTypeFont
    base.__init__(font, io.BytesIO(source) if type(source) is bytes else source, *options)
    for call in variations:
        _repeat(font, base, call)


# --- pyzmq: a worker gets a new context with the same options. Its sockets stay behind ---

_ZMQ_OPTIONS = ("IO_THREADS", "MAX_SOCKETS", "IPV6", "BLOCKY", "MAX_MSGSZ")


@reader("zmq.sugar.context.Context")
def _describe_context(context: Any, _attachments: Attachments) -> Reopening:
    zmq = sys.modules["zmq"]
    if context.closed:
        raise _refuse_closed("a ZeroMQ context")
    if context._shadow:
        raise Refusal("It is a ZeroMQ context that shadows another.", IN_WORKER)
    options = {}
    for name in _ZMQ_OPTIONS:
        with contextlib.suppress(AttributeError, zmq.ZMQError):  # This libzmq lacks it.
            options[int(getattr(zmq, name))] = zmq.Context.get(context, getattr(zmq, name))
    return Reopening(_open_context, (options,), in_place=True, kept=("sockopts",))


def _open_context(context: Any, options: dict[int, int]) -> None:
    import zmq

    zmq.Context.__init__(context)
    for option, value in options.items():
        zmq.Context.set(context, option, value)

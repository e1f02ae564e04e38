"""pyarrow: its files and readers, which a worker opens again, and the sizes of its thread pools."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from ..._libraries.recorded_opens import FileStamp, Opening, RecordedCall, source_of, with_source
from ..._pickling.recipes import Attachments, Recipe, Refusal, attempt, reducer
from ..._pickling.reopening import (
    IN_WORKER,
    Reopening,
    held_file,
    is_remote,
    opened,
    reader,
    recorded,
    refuse_closed,
    refuse_writer,
    repeat_call,
)
from ..registry import register


@reader("pyarrow.lib.OSFile", "pyarrow.lib.MemoryMappedFile")
def _describe_arrow_file(file: Any, attachments: Attachments) -> Reopening:
    if file.closed:
        raise refuse_closed("a pyarrow file")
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
    if file is None or is_remote(file.name):
        return source, call
    if not is_local or not file.status:
        raise Refusal("It is a pyarrow reader on a file system that cannot be checked.", IN_WORKER)
    return file, call


@reader("pyarrow.parquet.core.ParquetFile")
def _describe_parquet(file: Any, _attachments: Attachments) -> Reopening:
    if file.reader.closed:
        raise refuse_closed("a Parquet file")
    base = sys.modules["pyarrow.parquet"].ParquetFile
    arguments = (base, *_arrow_source(recorded(file, "a Parquet file")))
    return Reopening(_open_arrow_reader, arguments, in_place=True, kept=("common_metadata",))


@reader("pyarrow.ipc.RecordBatchFileReader")
def _describe_batch_file(file: Any, _attachments: Attachments) -> Reopening:
    base = sys.modules["pyarrow.ipc"].RecordBatchFileReader
    arguments = (base, *_arrow_source(recorded(file, "an Arrow file")))
    return Reopening(_open_arrow_reader, arguments, in_place=True)


def _open_arrow_reader(obj: object, base: type, source: object, call: RecordedCall) -> None:
    repeat_call(obj, base, with_source(call, opened(source)))


@reader("pyarrow.ipc.RecordBatchStreamReader")
def _describe_batch_stream(stream: Any, _attachments: Attachments) -> Reopening:
    """This one is not opened in place: pyarrow's C++ would crash on an empty instance."""
    opening = recorded(stream, "an Arrow stream")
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


def _capture_arrow() -> tuple[int, int]:
    return sys.modules["pyarrow"].cpu_count(), sys.modules["pyarrow"].io_thread_count()


def _restore_arrow(counts: tuple[int, int]) -> None:
    sys.modules["pyarrow"].set_cpu_count(counts[0])
    sys.modules["pyarrow"].set_io_thread_count(counts[1])


register("pyarrow", _capture_arrow, _restore_arrow)

"""Takes apart, and makes again, the readers inside gzip, bz2 and lzma files."""

from __future__ import annotations

from typing import Any


def reader_parts(reader: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the compressed file, and the other arguments of `make_reader`."""
    is_gzip = type(reader).__module__ == "gzip"
    file = reader._fp.file if is_gzip else reader._fp
    if not file.seekable():
        raise TypeError("it reads from a stream that cannot be rewound")
    if is_gzip:
        return file, ((), {})
    return file, ((reader._decomp_factory, reader._trailing_error), reader._decomp_args)


def make_reader(cls: Any, file: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    """Return a reader at the start of the file."""
    file.seek(0)
    return cls(file, *arguments, **options)

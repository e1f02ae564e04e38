"""pysam: a worker opens a FASTA or BAM file again, on first use."""

from __future__ import annotations

import os
from typing import Any

from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import (
    IN_WORKER,
    Reopening,
    held_file,
    is_remote,
    reader,
    refuse_closed,
    refuse_writer,
)


@reader("pysam.libcfaidx.FastaFile")
def _describe_fasta(fasta: Any, attachments: Attachments) -> Reopening:
    if fasta.closed:
        raise refuse_closed("a FASTA file")
    name = os.fsdecode(fasta.filename)
    if is_remote(name):
        return Reopening(_open_fasta, (name,))
    file = held_file(name, attachments)
    if not os.path.exists(f"{file.path}.fai"):  # To open the file would be to write that.
        raise Refusal("It is a FASTA file whose index is not beside it.", IN_WORKER)
    return Reopening(_open_fasta, (file,))


def _open_fasta(path: str) -> object:
    import pysam

    return pysam.FastaFile(path)


@reader("pysam.libcalignmentfile.AlignmentFile")
def _describe_alignments(file: Any, attachments: Attachments) -> Reopening:
    if file.closed:
        raise refuse_closed("a file of alignments")
    if file.is_write:
        raise refuse_writer("a file of alignments")
    if not file.is_bam or file.is_stream or file.is_remote:
        raise Refusal("It reads alignments from something other than a local BAM file.", IN_WORKER)
    options = {"index_filename": file.index_filename, "threads": file.threads, "check_sq": False}
    return Reopening(
        _open_alignments, (held_file(file.filename, attachments), options, file.tell())
    )


def _open_alignments(path: str, options: dict[str, Any], position: int) -> object:
    import pysam

    file = pysam.AlignmentFile(path, "rb", **options)
    file.seek(position)
    return file

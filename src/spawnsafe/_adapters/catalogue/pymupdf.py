"""PyMuPDF: a worker opens an unedited PDF again, on first use."""

from __future__ import annotations

import sys
from typing import Any

from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import IN_WORKER, Reopening, held_file, reader, refuse_closed


@reader("pymupdf.Document")
def _describe_document(document: Any, attachments: Attachments) -> Reopening:
    if document.is_closed:
        raise refuse_closed("a document")
    if not document.is_pdf or document.needs_pass:
        raise Refusal("It is a document with a password, or one that is no PDF.", IN_WORKER)
    # `is_dirty` would forget the edits once they have been saved to some other file.
    is_edited = (
        sys.modules["pymupdf"]._as_pdf_document(document).m_internal.num_incremental_sections
    )
    if is_edited or not (document.stream or document.name):
        raise Refusal("It is a PDF that has been edited.", "Save it, and open the saved file.")
    stream = document.stream and bytes(document.stream)
    file = None if stream else held_file(document.name, attachments)
    return Reopening(_open_document, (file, stream), in_place=True)


def _open_document(document: Any, path: str | None, stream: bytes | None) -> None:
    import pymupdf

    pymupdf.Document.__init__(document, path, stream, filetype="pdf")

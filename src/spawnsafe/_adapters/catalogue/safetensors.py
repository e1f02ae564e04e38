"""safetensors: a worker opens a file of tensors again, on first use."""

from __future__ import annotations

import importlib
from typing import Any

from ..._libraries.recorded_opens import RecordedCall, with_source
from ..._pickling.recipes import Attachments
from ..._pickling.reopening import Reopening, reader, recorded, refuse_closed


def _describe_tensor_file(file: Any, _attachments: Attachments) -> Reopening:
    opening = recorded(file, "a safetensors file")
    try:
        file.metadata()
    except Exception:  # `SafetensorError`, after its `with` block.
        raise refuse_closed("a safetensors file") from None
    return Reopening(_open_tensor_file, (opening.file, with_source(opening.call, None)))


def _open_tensor_file(path: str, call: RecordedCall) -> Any:
    import safetensors

    call = with_source(call, path)
    return safetensors.safe_open(*call.args, **call.kwargs)


reader(importlib.import_module("safetensors").safe_open)(_describe_tensor_file)

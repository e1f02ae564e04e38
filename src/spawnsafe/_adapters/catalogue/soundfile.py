"""soundfile: a worker opens a sound file again, on first use."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..._libraries.paths import deny
from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import IN_WORKER, Reopening, file_of, reader, refuse_writer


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


deny("cffi caches its types here, and a worker refills that.", "_soundfile", "ffi")

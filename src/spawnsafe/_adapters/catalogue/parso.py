"""parso, with which IPython completes names."""

from __future__ import annotations

from ..._libraries.paths import deny

deny(
    "A shell keeps parsed source here. It is made again on demand.",
    "parso",
    "cache",
    "grammar._loaded_grammars",
)

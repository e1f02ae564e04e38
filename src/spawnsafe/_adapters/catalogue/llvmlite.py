"""llvmlite, on which numba is built."""

from __future__ import annotations

from ..._libraries.paths import deny

deny("This state describes machine code in the parent's memory.", "llvmlite")

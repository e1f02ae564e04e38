"""Files in which the first release saved a loaded dataclass refer to `_same`, so it must stay."""

from .._pickling.recipes import identity as _same  # noqa: F401

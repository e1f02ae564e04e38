"""A name that the first release wrote when it saved a loaded dataclass again. It must stay."""

from .._pickling.recipes import identity as _same  # noqa: F401

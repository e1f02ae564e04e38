"""The names under which the first release saved a `get_context()` context. They must stay."""

from .public_context import ForkServerContext, SpawnContext  # noqa: F401

"""Files saved by the first release refer to `get_context()`'s classes here, so this must stay."""

from .public_context import ForkServerContext, SpawnContext  # noqa: F401

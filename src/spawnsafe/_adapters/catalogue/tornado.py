"""tornado: its loops stay behind."""

from __future__ import annotations

from ..._libraries.paths import deny

deny("They describe the parent's event loops.", "tornado.ioloop", "IOLoop._ioloop_for_asyncio")

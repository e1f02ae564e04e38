"""eventlet: its hubs stay behind."""

from __future__ import annotations

from ..._libraries.paths import deny

deny("They describe the parent's event loops.", "eventlet.hubs")

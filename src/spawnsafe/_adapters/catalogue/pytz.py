"""pytz: its lists of zones."""

from __future__ import annotations

from ..._libraries.paths import deny

deny(
    "These lazy collections fill themselves on first use.",
    "pytz",
    "all_timezones",
    "all_timezones_set",
    "common_timezones",
    "common_timezones_set",
)

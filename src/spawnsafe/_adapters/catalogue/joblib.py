"""joblib: the executor of its copy of loky stays behind."""

from __future__ import annotations

from ..._libraries.paths import deny

deny(
    "They describe the parent's executor and its threads.",
    "joblib.externals.loky",
    "reusable_executor._executor",
    "process_executor._threads_wakeups",
)

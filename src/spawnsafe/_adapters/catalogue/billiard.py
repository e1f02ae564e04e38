"""billiard, Celery's copy of multiprocessing."""

from __future__ import annotations

from ..._libraries.paths import deny

deny("As in multiprocessing, they describe the parent's process.", "billiard", "util", "process")

"""MeCab: a worker makes a tagger again, with the arguments and settings that the parent gave it."""

from __future__ import annotations

from ..._pickling.reopening import made_by_recorded_call

made_by_recorded_call("MeCab.Tagger")

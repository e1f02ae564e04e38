"""fugashi: a worker makes a tagger again, with the arguments that the parent gave it."""

from __future__ import annotations

from ..._pickling.reopening import made_by_recorded_call

made_by_recorded_call("fugashi.fugashi.Tagger", "fugashi.fugashi.GenericTagger")

"""spaCy: a vocabulary's own pickle drops its words' flags, such as `is_stop`."""

from __future__ import annotations

import copyreg
from typing import Any

from ..._pickling.instances import reduce_by_hooks
from ..._pickling.recipes import Call, Recipe, attempt_step, reducer


@reducer("spacy.vocab.Vocab")
def _reduce_vocabulary(vocabulary: Any, _attachments: object) -> Recipe:
    recipe = reduce_by_hooks(vocabulary, copyreg.dispatch_table.get(type(vocabulary)))
    flags = {word.orth_: word.flags for word in vocabulary}
    step = Call(attempt_step, "a vocabulary", _set_flags, vocabulary, flags)
    return recipe._replace(steps=[*recipe.steps, step])


def _set_flags(vocabulary: Any, flags: dict[str, int]) -> None:
    for text, bits in flags.items():
        vocabulary[text].flags = bits

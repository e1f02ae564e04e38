"""gevent: its event loops stay behind, and its greenlet-local objects are made again."""

from __future__ import annotations

from typing import Any

from ..._libraries.paths import deny
from ..._pickling.recipes import Call, Recipe, reducer

deny("They describe the parent's event loops.", "gevent", "os._closing_fd_to_event", "_hub_local")


@reducer("gevent._gevent_clocal.local", "gevent.local.local")
def _reduce_greenlet_local(local: Any, _attachments: object) -> Recipe:
    """Libraries make these for `threading.local` once gevent has patched that."""
    steps = [Call(setattr, local, name, value) for name, value in local.__dict__.items()]
    return Recipe(type(local), (), steps, attributes=False)

"""JAX: its settings, and the program's pytree classes, both of which it also keeps in C."""

from __future__ import annotations

import sys
from typing import Any

from ..._compat import layout
from ..._compat.interpreter import no_warnings
from ..._inspect.ownership import is_user_class
from ..._libraries.paths import deny
from ..registry import BY_ADAPTER, register


def _capture() -> tuple[dict[str, Any], list[Any]]:
    trees = sys.modules["jax._src.tree_util"]
    settings = {
        k: v for k, v in sys.modules["jax"].config.values.items() if id(type(v)) in layout.SCALARS
    }
    with_keys = getattr(trees, "_registry_with_keypaths", {})
    classes = [
        (
            cls,
            entry.to_iter,
            entry.from_iter,
            getattr(with_keys.get(cls), "flatten_with_keys", None),
        )
        for cls, entry in trees._registry.items()
        if is_user_class(cls)
    ]
    return settings, classes


def _restore(state: tuple[dict[str, Any], list[Any]]) -> None:
    jax, (settings, classes) = sys.modules["jax"], state
    with no_warnings():
        present = jax.config.values
        for name, value in settings.items():
            if present.get(name, value) != value:
                jax.config.update(name, value)
    for cls, *functions in classes:
        jax.tree_util.register_pytree_node(cls, *functions)


register("jax", _capture, _restore)
deny(BY_ADAPTER, "jax._src.tree_util", "_registry", "_registry_with_keypaths")

"""JAX: its settings, and the program's pytree classes, both of which it also keeps in C."""

from __future__ import annotations

import operator
import sys
from typing import Any

from ..._compat.interpreter import no_warnings
from ..._inspect.ownership import is_user_class
from ..._libraries.paths import deny
from ..._pickling.recipes import Call
from ..registry import BY_ADAPTER, register


def _capture() -> tuple[dict[str, Any], list[Any]]:
    trees = sys.modules["jax._src.tree_util"]
    settings = sys.modules["jax"].config.values
    with_keys = getattr(trees, "_registry_with_keypaths", {})
    users = [(cls, entry) for cls, entry in trees._registry.items() if is_user_class(cls)]
    classes = []
    for cls, (flatten, unflatten) in users:
        if type(flatten) is operator.methodcaller:  # It would pass for one of JAX's own.
            reduced: Any = flatten.__reduce__()
            flatten = Call(reduced[0], *reduced[1])
        classes.append(
            (cls, flatten, unflatten, getattr(with_keys.get(cls), "flatten_with_keys", None))
        )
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
for _kind in ("default", "none_leaf", "dispatch", "tracing"):
    deny(BY_ADAPTER, "jax._src.tree_util", f"{_kind}_registry")
deny(BY_ADAPTER, "jax._src.config")
deny("A worker refills this cache.", "jax._src.util", "_multi_weakref_registry")
deny("A worker refills this cache.", "jax._src.core", "ShapedArray._create")
deny("It has only JAX's own classes.", "jax._src.interpreters.mlir", "ir_tree_registry")

"""pandas: its options, and the bookkeeping behind copy-on-write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

from .. import _state
from .._compat.interpreter import no_warnings
from .._pickling import instances
from .._pickling.recipes import Call, Recipe, attempt_step, reducer
from .registry import register


@reducer("pandas.core.internals.blocks.Block")
def _reduce_block(block: Any, _attachments: object) -> Recipe:
    """Frames that share memory still do in the worker, so each must still copy before it writes."""
    recipe = instances.reduce_by_hooks(block, None)
    if not block.refs.has_reference():
        return recipe
    step = Call(attempt_step, "a pandas block", _mark_shared, block)
    return recipe._replace(steps=[*recipe.steps, step])


@reducer("pandas.core.internals.managers.SingleBlockManager")
def _reduce_series_manager(manager: Any, _attachments: object) -> Recipe:
    """Its own pickle takes its block apart, and so loses that bookkeeping."""
    return Recipe(type(manager), (manager.blocks[0], manager.axes[0]), (), False)


def _mark_shared(block: Any) -> None:
    _state.kept_alive.append(block.copy(deep=False))


def _capture() -> dict[str, Any]:
    config = pd._config.config
    changed = {}
    with no_warnings():
        for name, option in config._registered_options.items():
            value = pd.get_option(name)
            if value is not option.defval:
                changed[name] = value
    return changed


def _restore(changed: dict[str, Any]) -> None:
    with no_warnings():
        for name, value in changed.items():
            if name in pd._config.config._registered_options:
                pd.set_option(name, value)


def _mark() -> Callable[[], None]:
    changed = _capture()
    options = pd._config.config._registered_options
    return lambda: _restore({name: options[name].defval for name in _capture()} | changed)


register("pandas", _capture, _restore, _mark)

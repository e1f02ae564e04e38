"""pandas: its options, and the reference counts behind copy-on-write."""

from __future__ import annotations

import sys
from typing import Any

from ... import _state
from ..._compat.interpreter import no_warnings
from ..._pickling.instances import reduce_by_hooks
from ..._pickling.recipes import Call, Recipe, attempt_step, reducer
from ..registry import Undo, register


@reducer("pandas.core.internals.blocks.Block")
def _reduce_block(block: Any, _attachments: object) -> Recipe:
    """Frames that share memory share it in the worker too, so each must copy before it writes."""
    recipe = reduce_by_hooks(block, None)
    if not block.refs.has_reference():
        return recipe
    step = Call(attempt_step, "a pandas block", _mark_block_shared, block)
    return recipe._replace(steps=[*recipe.steps, step])


def _mark_block_shared(block: Any) -> None:
    _state.kept_alive.append(block.copy(deep=False))  # A live shallow copy counts in `block.refs`.


@reducer("pandas.core.internals.managers.SingleBlockManager")
def _reduce_series_manager(manager: Any, _attachments: object) -> Recipe:
    """Keep a Series' block whole: `__getstate__` takes it apart, bypassing `_reduce_block`."""
    return Recipe(type(manager), (manager.blocks[0], manager.axes[0]), attributes=False)


def _pandas_defaults() -> dict[str, Any]:
    options = sys.modules["pandas"]._config.config._registered_options
    return {name: option.defval for name, option in options.items()}


def _capture_pandas() -> dict[str, Any]:
    defaults = _pandas_defaults()
    with no_warnings():  # Deprecated options warn when they are read.
        values = {name: sys.modules["pandas"].get_option(name) for name in defaults}
    return {name: value for name, value in values.items() if value is not defaults[name]}


def _restore_pandas(changed: dict[str, Any]) -> None:
    pandas = sys.modules["pandas"]
    with no_warnings():
        for name, value in changed.items():
            if name in pandas._config.config._registered_options:
                pandas.set_option(name, value)


def _make_undo_for_pandas() -> Undo:
    before = _capture_pandas()
    return lambda: _restore_pandas({k: _pandas_defaults()[k] for k in _capture_pandas()} | before)


register("pandas", _capture_pandas, _restore_pandas, make_undo=_make_undo_for_pandas)

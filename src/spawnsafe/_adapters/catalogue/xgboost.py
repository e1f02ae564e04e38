"""XGBoost: its global configuration."""

from __future__ import annotations

import sys
from typing import Any

from ..registry import register


def _restore_xgboost(config: dict[str, Any]) -> None:
    sys.modules["xgboost"].set_config(**config)


register("xgboost", lambda: sys.modules["xgboost"].get_config(), _restore_xgboost)

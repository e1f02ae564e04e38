"""The names under which the first release saved a result of `explain()`. They must stay."""

from .._diagnose.explain import Explanation, Obstacle, Part  # noqa: F401

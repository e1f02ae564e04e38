"""wrapt: transparent proxies, which answer every question about themselves for their target."""

from __future__ import annotations

from typing import Any

import wrapt

from .._pickling.instances import make_empty
from .._pickling.recipes import Call, Recipe, attempt_step, reducer

_WRAPPER_FIELDS = ("instance", "wrapper", "enabled", "binding", "parent", "owner")
_WRAPPER_BASE: Any = wrapt.FunctionWrapper.__mro__[1]
_PROXY_BASE: Any = wrapt.FunctionWrapper.__mro__[-2]


@reducer(_PROXY_BASE, _WRAPPER_BASE, wrapt.FunctionWrapper, wrapt.BoundFunctionWrapper)
@reducer(wrapt.CallableObjectProxy)
def _reduce_proxy(proxy: Any, _attachments: object) -> Recipe:
    arguments = [proxy.__wrapped__]
    if issubclass(type(proxy), _WRAPPER_BASE):
        present = (name for name in _WRAPPER_FIELDS if f"_self_{name}" in vars(_WRAPPER_BASE))
        arguments += [getattr(proxy, f"_self_{name}") for name in present]
    return Recipe(
        make_empty, (type(proxy),), [Call(attempt_step, "a proxy", _fill, proxy, arguments)]
    )


def _fill(proxy: object, arguments: list[Any]) -> None:
    (_PROXY_BASE if len(arguments) == 1 else _WRAPPER_BASE).__init__(proxy, *arguments)

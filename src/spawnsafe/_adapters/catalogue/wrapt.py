"""wrapt: proxies, which pass every question about themselves on to their target."""

from __future__ import annotations

from typing import Any

from ..._pickling.instances import make_empty
from ..._pickling.recipes import Call, Recipe, attempt_step, reducer

_WRAPPER_FIELDS = ("instance", "wrapper", "enabled", "binding", "parent", "owner")


def _register_proxies() -> None:
    """Register the proxies by type, since their names depend on wrapt's version and build."""
    import wrapt

    public = (wrapt.FunctionWrapper, wrapt.BoundFunctionWrapper, wrapt.CallableObjectProxy)
    reducer(*_wrapt_bases(), *public)(_reduce_proxy)


def _wrapt_bases() -> tuple[Any, Any]:
    """Return the base class of all proxies, and that of all function wrappers."""
    import wrapt

    return wrapt.FunctionWrapper.__mro__[-2], wrapt.FunctionWrapper.__mro__[1]


def _reduce_proxy(proxy: Any, _attachments: object) -> Recipe:
    _, wrapper_base = _wrapt_bases()
    arguments = [proxy.__wrapped__]
    if issubclass(type(proxy), wrapper_base):
        fields = (f"_self_{name}" for name in _WRAPPER_FIELDS)
        arguments += [getattr(proxy, field) for field in fields if field in vars(wrapper_base)]
    filling = Call(attempt_step, "a proxy", _fill_proxy, proxy, arguments)
    return Recipe(make_empty, (type(proxy),), [filling])


def _fill_proxy(proxy: object, arguments: list[Any]) -> None:
    proxy_base, wrapper_base = _wrapt_bases()
    (proxy_base if len(arguments) == 1 else wrapper_base).__init__(proxy, *arguments)


_register_proxies()

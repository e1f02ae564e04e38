"""Run programs written for fork, unmodified, without fork. Importing this patches nothing."""

from ._api import exclude, get_context, keep, register_adapter, register_setup
from ._errors import NotCarriedError
from ._install import install, uninstall

__all__ = [
    "NotCarriedError",
    "exclude",
    "get_context",
    "install",
    "keep",
    "register_adapter",
    "register_setup",
    "uninstall",
]

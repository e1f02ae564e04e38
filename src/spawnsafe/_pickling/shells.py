"""Makes an empty class without running the hooks that ran when its original was defined."""

from __future__ import annotations

import threading
from typing import Any

from .._cpython import forks, layout

_lock = forks.Lock()


def blank_class(metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
    """Make a class, skipping every metaclass and `__init_subclass__` that is written in Python.

    What those did to the class, or to a registry, is in the snapshot already. They could not be
    run again anyway: the keywords of the class statement are gone.
    """
    native: Any = layout.native_base(metaclass)
    ancestors = {id(cls): cls for base in bases for cls in layout.class_field(base, "__mro__")}
    with _lock:
        hooks = [
            (cls, layout.class_dict(cls)["__init_subclass__"])
            for cls in ancestors.values()
            if "__init_subclass__" in layout.class_dict(cls) and not layout.is_native(cls)
        ]
        try:
            for cls, hook in hooks:
                layout.set_class_attribute(cls, "__init_subclass__", _muted(hook))
            made: type = native.__new__(metaclass, name, bases, body)
            native.__init__(made, name, bases, body)
        finally:
            for cls, hook in hooks:
                layout.set_class_attribute(cls, "__init_subclass__", hook)
    return made


def _muted(hook: Any) -> object:
    """Return a hook that does nothing in this thread, and works as before in the others."""
    thread = threading.get_ident()

    def init_subclass(cls: type, /, **keywords: object) -> None:
        if threading.get_ident() != thread:
            hook.__get__(None, cls)(**keywords)

    return classmethod(init_subclass)

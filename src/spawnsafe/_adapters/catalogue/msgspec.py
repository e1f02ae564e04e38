"""msgspec: the classes of its structs, which keep their fields and options in C."""

from __future__ import annotations

from typing import Any

from ..._libraries.paths import deny
from ..._pickling import definitions, recipes
from ..._pickling.recipes import Call

_OPTIONS = (
    *("array_like", "cache_hash", "dict", "eq", "forbid_unknown_fields", "frozen", "gc", "order"),
    *("omit_defaults", "repr_omit_defaults", "tag", "tag_field", "weakref"),
)


def _statement_of(cls: Any) -> definitions.Statement:
    import inspect

    import msgspec

    annotations, fields = dict(cls.__annotations__), cls.__struct_fields__
    body: dict[str, Any] = {"__annotations__": annotations}
    defaults = dict(zip(reversed(fields), reversed(cls.__struct_defaults__), strict=False))
    for name, encoded in zip(fields, cls.__struct_encode_fields__, strict=True):
        if name in annotations:
            default = defaults.get(name, msgspec.NODEFAULT)
            is_factory = type(default) is msgspec._core.Factory
            option = {"default_factory": default.factory} if is_factory else {"default": default}
            body[name] = Call(_field, encoded, option)
    if "__post_init__" in vars(cls):  # The metaclass looks it up once and for all.
        body["__post_init__"] = vars(cls)["__post_init__"]
    keywords = {name: getattr(cls.__struct_config__, name) for name in _OPTIONS}
    own = (p for name, p in inspect.signature(cls).parameters.items() if name in annotations)
    return body, {**keywords, "kw_only": any(p.kind is p.KEYWORD_ONLY for p in own)}


def _field(name: str, option: dict[str, Any]) -> object:
    import msgspec

    return msgspec.field(name=name, **option)


recipes.CLASS_STATEMENTS["msgspec._core.StructMeta"] = _statement_of
deny("msgspec refills this cache as it decodes.", "msgspec._core", "_struct_lookup_cache")

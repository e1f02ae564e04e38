"""zope.interface: its cache of declarations."""

from __future__ import annotations

from ..._libraries.paths import deny

deny(
    "A worker refills this cache.",
    "zope.interface",
    "declarations.BuiltinImplementationSpecifications",
)

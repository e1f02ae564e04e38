"""cffi: its caches of types."""

from __future__ import annotations

from ..._libraries.paths import deny

deny("A worker's own `FFI()` refills this cache.", "cffi.model", "_typecache_cffi_backend")
deny("A worker's own `FFI()` sets these.", "cffi.api", "FFI.NULL", "FFI.CData", "FFI.CType")

"""Settings that modules of the standard library keep in C, or build on first use."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

from .._libraries.denials import deny
from . import register

_DIALECT = (
    "delimiter quotechar escapechar doublequote skipinitialspace lineterminator quoting strict"
)


def dialect_options(dialect: object) -> dict[str, Any]:
    """Return the keywords that make a csv dialect again."""
    return {name: getattr(dialect, name) for name in _DIALECT.split()}


def _capture_csv() -> tuple[int, dict[str, Any]]:
    csv = sys.modules["csv"]
    dialects = {name: dialect_options(csv.get_dialect(name)) for name in csv.list_dialects()}
    return csv.field_size_limit(), dialects


def _restore_csv(state: tuple[int, dict[str, Any]]) -> None:
    csv = sys.modules["csv"]
    csv.field_size_limit(state[0])
    for name, options in state[1].items():
        csv.register_dialect(name, **options)


_CONTEXT = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _capture_decimal() -> list[tuple[dict[str, Any], list[str], list[str]]]:
    decimal = sys.modules["decimal"]
    return [
        (
            {name: getattr(context, name) for name in _CONTEXT},
            [signal.__name__ for signal, on in context.traps.items() if on],
            [signal.__name__ for signal, on in context.flags.items() if on],
        )
        for context in (decimal.DefaultContext, decimal.getcontext())
    ]


def _restore_decimal(state: list[tuple[dict[str, Any], list[str], list[str]]]) -> None:
    decimal = sys.modules["decimal"]
    contexts = (decimal.DefaultContext, decimal.getcontext())
    for context, (fields, traps, flags) in zip(contexts, state, strict=True):
        for name, value in fields.items():
            setattr(context, name, value)
        for signal in list(context.traps):
            context.traps[signal] = signal.__name__ in traps
            context.flags[signal] = signal.__name__ in flags


def _capture_locale() -> tuple[str, Any]:
    import locale

    return locale.setlocale(locale.LC_ALL), (time.tzname, time.timezone)


def _restore_locale(state: tuple[str, Any]) -> None:
    import locale

    if locale.setlocale(locale.LC_ALL) != state[0]:
        locale.setlocale(locale.LC_ALL, state[0])
    if (time.tzname, time.timezone) != state[1]:
        with contextlib.suppress(AttributeError):  # Windows has none.
            time.tzset()  # type: ignore[attr-defined,unused-ignore]


def _capture_socket() -> object:
    return sys.modules["socket"].getdefaulttimeout()


def _restore_socket(timeout: float | None) -> None:
    sys.modules["socket"].setdefaulttimeout(timeout)


def _capture_tempfile() -> object:
    return sys.modules["tempfile"].tempdir


def _restore_tempfile(folder: str | None) -> None:
    sys.modules["tempfile"].tempdir = folder  # type: ignore[attr-defined]


def _capture_faulthandler() -> object:
    return sys.modules["faulthandler"].is_enabled()


def _restore_faulthandler(enabled: bool) -> None:
    if enabled and sys.__stderr__ is not None:
        sys.modules["faulthandler"].enable(sys.__stderr__)


register("csv", _capture_csv, _restore_csv)
register("decimal", _capture_decimal, _restore_decimal)
register("faulthandler", _capture_faulthandler, _restore_faulthandler)
register("socket", _capture_socket, _restore_socket)
register("sys", _capture_locale, _restore_locale)
register("tempfile", _capture_tempfile, _restore_tempfile)
deny("Its adapter carries them.", "_csv", "_dialects")
deny("Its adapter carries it.", "decimal", "DefaultContext")
deny("Its adapter carries them.", "time", "tzname", "timezone", "altzone", "daylight")

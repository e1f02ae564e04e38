"""In a worker, decides whether its code depends on a setting that would be another."""

from __future__ import annotations

import functools
import re
import signal
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import scope, settings
from .findings import Finding
from .watches import Changed

_BY_NAME = {setting.name: setting for setting in settings.ALL}
_STREAMS = (settings.NUMPY_STREAM, settings.TORCH_STREAM)
_LAST_RESORT = ["StreamHandler(<stderr>)"]
_active: SettingWatch | None = None


class _Spy(type):
    """As a filter's message and category, it hears of each warning, and matches none."""

    text = ""

    def match(cls, text: str) -> bool:
        cls.text = text
        return True

    def __subclasscheck__(cls, category: type) -> bool:
        if _active is not None:
            _active.see_warning(cls.text, category, sys._getframe(1))
        return False


class _Listener(Warning, metaclass=_Spy):
    pass


class SettingWatch:
    """Each setting is settled once: it is reported, or the worker is seen to set it itself."""

    def __init__(
        self, changed: list[Changed], report: Callable[[Finding, FrameType], None]
    ) -> None:
        global _active
        self.open = {one.name: one for one in changed}
        self._report = report
        self._calls = 0
        # The names of the functions whose calls are of interest.
        self.functions = {w for one in changed for w in _BY_NAME[one.name].uses.split()}
        self.functions |= {w for one in changed for w in _BY_NAME[one.name].getters.split()}
        self.functions |= {"isEnabledFor", *settings.SEEDERS.split()} if changed else set()
        if settings.SIGNALS in self.open:
            self._wrap_handlers(self.open[settings.SIGNALS])
        if settings.FILTERS in self.open:
            _active = self
            warnings.filters.insert(0, ("ignore", _Listener, _Listener, None, 0))  # type: ignore[attr-defined]

    def _wrap_handlers(self, one: Changed) -> None:
        """A trace would miss a handler that interrupts the tracer itself."""

        def handle(handler: Any, number: int, frame: FrameType | None) -> Any:
            self._flag(settings.SIGNALS, sys._getframe())
            return handler(number, frame)

        for name in (name for name in one.now if one.now[name] != one.fresh.get(name)):
            number = signal.Signals[name]
            signal.signal(number, functools.partial(handle, signal.getsignal(number)))

    def _flag(self, name: str, frame: FrameType) -> None:
        one = self.open.pop(name, None)
        if one is not None:
            self._report(one.finding, frame)

    def see_words(self, words: set[str], frame: FrameType) -> None:
        """Judge a line of the program's that is about to run."""
        self.see_streams(frame)
        for name in list(self.open):
            if not words.isdisjoint(_BY_NAME[name].setters.split()):
                del self.open[name]
            elif not words.isdisjoint(_BY_NAME[name].uses.split()):
                self._flag(name, frame)

    def see_streams(self, frame: FrameType) -> None:
        """A random stream that has moved, and was not seeded here, has been drawn from."""
        for name in _STREAMS:
            setting = _BY_NAME[name]
            if name in self.open and setting.is_loaded() and setting.value() != self.open[name].now:
                self._flag(name, frame)

    def see_depth(self, frame: FrameType) -> None:
        """Judge any call."""
        self._calls += 1
        if not self._calls % 16 and settings.RECURSION in self.open:
            try:
                sys._getframe(self.open[settings.RECURSION].fresh)
            except ValueError:
                return
            self._flag(settings.RECURSION, frame)

    def see_call(self, frame: FrameType) -> None:
        """Judge a call of one of `functions`."""
        code, home = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if (home, code.co_name) == ("logging", "isEnabledFor") and settings.LOGGING in self.open:
            self._see_record(frame)
        for name in list(self.open):
            setting = _BY_NAME[name]
            if name in _STREAMS and code.co_name in setting.setters.split() and home != "random":
                del self.open[name]
            elif home == setting.library and code.co_name in setting.uses.split():
                self._flag(name, frame)
            elif home == setting.library and code.co_name in setting.getters.split():
                self._see_key(self.open[name], frame)

    def see_constants(self, frame: FrameType) -> None:
        """Judge a function's first call. It may go to a table itself, as in `config["a"]["b"]`."""
        home = str(frame.f_globals.get("__name__")).partition(".")[0]
        for one in list(self.open.values()):
            if _BY_NAME[one.name].getters and home == _BY_NAME[one.name].library:
                texts = {value for value in frame.f_code.co_consts if type(value) is str}
                if any(texts.issuperset(key.split(".")) for key in _changed_keys(one)):
                    self._flag(one.name, frame)

    def _see_key(self, one: Changed, frame: FrameType) -> None:
        asked = tuple(value for value in frame.f_locals.values() if type(value) is str)
        if any(key.endswith(asked) for key in _changed_keys(one)):
            self._flag(one.name, frame)

    def _see_record(self, frame: FrameType) -> None:
        caller = next(f for f in scope.callers(frame) if f.f_globals.get("__name__") != "logging")
        logger, level = frame.f_locals["self"], frame.f_locals["level"]
        one = self.open[settings.LOGGING]
        fates = [_fate(setup, logger.name, level) for setup in (one.fresh, one.now)]
        if scope.is_own(caller.f_globals) and fates[0] != fates[1]:
            self._flag(settings.LOGGING, frame)

    def see_warning(self, text: str, category: type, frame: FrameType) -> None:
        """Only whether a warning raises changes a result."""
        one = self.open.get(settings.FILTERS)
        if one and _raises(one.fresh, text, category) != _raises(one.now, text, category):
            self._flag(settings.FILTERS, frame)


def _changed_keys(one: Changed) -> list[str]:
    return [key for key in {*one.now, *one.fresh} if one.now.get(key) != one.fresh.get(key)]


def _fate(setup: dict[str, Any], name: str, level: int) -> list[str] | None:
    """Return the handlers that a record would reach, or None if it would not be made."""
    parts = [] if name == "root" else name.split(".")
    chain = [setup.get(".".join(parts[:end]), (0, [])) for end in range(len(parts), -1, -1)]
    if level < next((least for least, _ in chain if least), 0):
        return None
    return [handler for _, handlers in chain for handler in handlers] or _LAST_RESORT


def _raises(filters: list[Any], text: str, category: type) -> bool:
    bases = {base.__name__ for base in category.__mro__}
    for action, message, name, module in filters:
        if name in bases and re.match(message, text, re.I) and (action == "error" or not module):
            return bool(action == "error")
    return False

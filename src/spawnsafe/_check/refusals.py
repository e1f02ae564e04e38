"""Finds what stock pickle would refuse, or would send by a name that a new process lacks."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from .. import _adapters
from .._cpython import kinds, mp
from .._cpython.warning_filters import no_warnings
from .._explain.findings import depth_obstacles
from .._libraries.classification import is_definition
from .._ownership import namespace_of
from .._pickling import exceptions, graph, horizon, names, sites, stock_obstacles
from .._pickling.cargo import Cargo
from .._pickling.census import Census, Place
from .._pickling.tombstone import Obstacle
from .._pickling.trial import StockTrial
from .._snapshot.source import source_of
from . import baseline, imports, origins, rewrites, scope
from .findings import NOWHERE, Code, Finding, Rewrite

Roots = list[tuple[str, object]]

_MOST_ALIKE = 5
_UNLOADABLE = Obstacle(
    "It is an exception whose __init__ does not take its args, so the worker cannot load it.",
    "Pass all of its parameters to super().__init__.",
)
_HOLD_ANYTHING = {"builtins", "types", "argparse", "functools", "collections", "abc", "enum"}
_OF_EVERY_PROCESS = {"_target", "_args", "_kwargs", "_config", "_popen", "_Popen"}


def parts_of(process: object) -> Roots:
    """Return what stock spawn would pickle, under the names by which the user knows it."""
    parts = [(label, value) for label, value in kinds.direct_parts(process) if value is not None]
    parts += ((f"self.{k}", v) for k, v in vars(process).items() if k not in _OF_EVERY_PROCESS)
    if kinds.kind_of(process) == kinds.LOADER:
        parts += ((f"args[{at}]", value) for at, value in enumerate(mp.call_of(process)[1]))
    home = names.name_of(type(process))[0].partition(".")[0]
    is_subclass = home not in (*mp.PACKAGES, "spawnsafe")
    return [*parts, ("type(self)", type(process))] if is_subclass else parts


class Survey:
    """One walk through all that stock pickle would send."""

    def __init__(self, roots: Roots) -> None:
        _adapters.load()
        self._roots = roots
        self._trial = StockTrial()
        self._census = Census(self._trial.visitor_for)
        self.groups: dict[int, tuple[type, list[Any]]] = {}  # By the id of their type.
        with no_warnings(), mp.spawning(Cargo(concurrent=True)):
            self._census.take((value for _, value in roots), self._note)
        self.sent = self._census.seen
        self.states = self._trial.states

    def _note(self, cls: type, group: list[Any]) -> None:
        if not any(cls is plain for plain in (str, int, float, bytes, tuple, list, dict)):
            self.groups.setdefault(id(cls), (cls, []))[1].extend(group)

    def instances(self, *bases: type) -> Iterator[Any]:
        """Yield the objects that are of any of these types."""
        for cls, group in self.groups.values():
            yield from group if issubclass(cls, bases) else ()

    def path_of(self, obj: object) -> str:
        return graph.spell(self._census.places(self._roots, [obj])[0].route)

    def modules(self) -> set[str]:
        """Return those that loading the pickle would import."""
        return {names.name_of(obj)[0] for obj in self.instances(FunctionType, type)}

    def findings(self) -> list[Finding]:
        refused = {id(obj) for obj, _ in self._trial.refused}
        alike: dict[Obstacle, list[Any]] = {}
        for obj, obstacle in self._trial.refused:
            if not names.name_of(type(obj))[0].startswith("spawnsafe."):
                alike.setdefault(obstacle, []).append(obj)
        for obj in self.instances(FunctionType, type):
            if id(obj) not in refused and (lacking := why_not_importable(obj)):
                alike.setdefault(lacking, []).append(obj)
        for error in self.instances(BaseException):
            if _cannot_be_called_again(error):
                alike.setdefault(_UNLOADABLE, []).append(error)
        pairs = [(obj, why) for why, group in alike.items() for obj in group[:_MOST_ALIKE]]
        places = self._census.places(self._roots, [obj for obj, _ in pairs])
        found = [
            _finding(obj, why, place, id(obj) in refused)
            for (obj, why), place in zip(pairs, places, strict=True)
        ]
        return [*found, *self._too_deep()]

    def _too_deep(self) -> Iterator[Finding]:
        for obstacle in depth_obstacles("", None, self._census.depth):
            path = ", ".join(label for label, _ in self._roots if not label.startswith("self._"))
            message = f"What the worker is given cannot be pickled. {obstacle.cause}"
            yield Finding(Code.OVER_A_LIMIT.value, NOWHERE, path, message, Rewrite(obstacle.remedy))


def _cannot_be_called_again(error: BaseException) -> bool:
    """Pickle makes an exception by calling its class with its `args`."""
    initialiser = type(error).__init__
    if type(initialiser) is not FunctionType or not exceptions.needs_help(type(error)):
        return False
    try:
        inspect.signature(initialiser).bind(error, *error.args)
    except TypeError:
        return True
    return False


def why_not_importable(obj: Any) -> Obstacle | None:
    """For a function or class that its name leads to, say why it would not in a new process."""
    if not scope.is_own_code(obj):
        return None
    module, qualified = names.name_of(obj)
    what = f"It is sent by its name, {module}.{qualified}"
    if module == "__main__" and not imports.main_runs_again():
        return Obstacle(
            f"{what}, and spawn does not import a __main__ that is a package's, or has no file.",
            "Move it to a module of its own, and import it from there.",
        )
    if module not in ("__main__", "__mp_main__") and not horizon.is_importable(module):
        return _without_module(what)
    if _is_made_by_import(obj, module, qualified):
        return None
    return Obstacle(
        f"{what}, and importing that module does not define it.",
        "Move its definition to the top level of the module, outside the main guard.",
    )


def _is_made_by_import(obj: Any, module: str, qualified: str) -> bool:
    name, record = qualified.partition(".")[0], baseline.modules.get(module)
    if record is None or module in imports.under_way():
        source = source_of(namespace_of(sys.modules.get(module)))
        return module != "__main__" or name not in source.bound_under_guard_only
    fresh = record.values.get(name)
    if fresh is None:
        return name.startswith("__")  # Such names have no record.
    return type(obj) is not FunctionType or name != qualified or fresh.mark == obj.__code__


def _without_module(what: str) -> Obstacle:
    return Obstacle(
        f"{what}, and no import of that name finds its file.",
        "Put the file's folder on sys.path and import it by its own name. Or send its path to a"
        " top-level function that loads it in the worker.",
    )


def _is_standard_tool(holder: object) -> bool:
    """The user knows the queue or the archive, and not the lock inside it."""
    home = names.name_of(type(holder))[0].partition(".")[0]
    return home in sys.stdlib_module_names and home not in _HOLD_ANYTHING


def _finding(obj: Any, obstacle: Obstacle, place: Place, is_refused: bool) -> Finding:
    tools = [at for at, holder in enumerate(place.holders) if _is_standard_tool(holder)]
    if tools and not (is_definition(obj) and scope.is_own_code(obj)):
        obj, place = (
            place.holders[tools[0]],
            Place(place.route[: tools[0]], place.holders[: tools[0]]),
        )
        obstacle = stock_obstacles.describe(obj, TypeError(obstacle.cause), as_message=False)
        what = names.describe(type(obj))
        obstacle = obstacle._replace(cause=f"It is {what}, which holds a part that pickle refuses.")
    path, site = graph.spell(place.route), origins.of_definition(obj)
    code, rewrite = Code.NOT_IMPORTABLE, Rewrite(obstacle.remedy)
    cause = obstacle.cause
    if not is_definition(obj):
        code = Code.UNPICKLABLE
        origin = None if site[0] else sites.of_object(place.route, place.holders, obj)
        site = site if origin is None else origins.from_text(origin[1])
        if not site[0] and path.startswith("self."):
            site = origins.of_change([path.split(".")[1]])
        site = site if site[0] else origins.of_variable(obj)
    elif is_refused:
        code, cause, rewrite = _for_definition(obj, path, obstacle)
    subject = names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]
    if type(obj) is FunctionType:  # Two lambdas may share a line.
        constants = [one for one in obj.__code__.co_consts if type(one) is not CodeType]
        subject = str((obj.__code__.co_code, obj.__code__.co_names, constants))
    message = f"{path} cannot be sent to a worker. {cause}"
    return Finding(code.value, site, path, message, rewrite, subject=subject)


def _for_definition(obj: Any, path: str, obstacle: Obstacle) -> tuple[Code, str, Rewrite]:
    module, qualified = names.name_of(obj)
    plain = Rewrite(obstacle.remedy)
    if type(obj) is FunctionType and "<" in qualified:
        code = Code.LAMBDA if obj.__code__.co_name == "<lambda>" else Code.LOCAL_FUNCTION
        return code, _without_site(obstacle.cause), rewrites.for_function(obj, path)
    if "<" in qualified:
        return Code.LOCAL_CLASS, _without_site(obstacle.cause), plain
    if module not in sys.modules:
        lacking = _without_module(f"It is sent by its name, {module}.{qualified}")
        return Code.NOT_IMPORTABLE, lacking.cause, Rewrite(lacking.remedy)
    if type(obj) is FunctionType:
        plain = Rewrite(
            f"Let {qualified} keep its name: define it with no decorator, and give the decorated"
            " one another name."
            if names.look_up(module, qualified) is not None
            else obstacle.remedy
        )
    made = origins.making_call(obj) if issubclass(type(obj), type) else None
    rewrite = made and rewrites.for_made_class(*made, qualified)
    return Code.WRONG_NAME, _without_site(obstacle.cause), rewrite or plain


def _without_site(cause: str) -> str:
    """The finding has that already."""
    before, _, rest = cause.partition(", defined at ")
    _, comma, after = rest.partition(", but ") if ", but " in rest else rest.rpartition(", ")
    return before + comma + after

"""Looks at the functions and classes in tasks, results and queue items, as they are pickled."""

from __future__ import annotations

import enum
import functools
import gc
import importlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from .. import _adapters, _state
from .._compat import layout, mp, pools
from .._compat.interpreter import no_warnings
from .._compat.layout import namespace_of
from .._diagnose import dry_runs
from .._diagnose.dry_runs import StockDryRun
from .._diagnose.explain import depth_obstacles
from .._inspect import bytecode, graph, names, sites
from .._inspect.graph import FoundRoute, GraphWalk
from .._inspect.ownership import is_definition
from .._inspect.source_files import source_of
from .._messages import message_pickler, peers, send_errors, sending
from .._pickling import instances
from .._pickling.placeholder import Obstacle
from .._pickling.recipes import Attachments
from .._snapshot.headers import path_of_global
from . import baseline, findings, fingerprints, imports, origins, rewrites, scope
from .findings import NOWHERE, Code, Finding, Rewrite, Site, Slot

# SECTION: Finds what stock pickle would refuse, or would send by a name that a new process lacks.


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
    parts = [
        (label, value) for label, value in pools.target_and_arguments(process) if value is not None
    ]
    parts += ((f"self.{k}", v) for k, v in vars(process).items() if k not in _OF_EVERY_PROCESS)
    if pools.worker_type_of(process) == pools.LOADER:
        parts += ((f"args[{at}]", value) for at, value in enumerate(mp.call_of(process)[1]))
    home = names.name_of(type(process))[0].partition(".")[0]
    is_subclass = home not in (*mp.PACKAGES, "spawnsafe")
    return [*parts, ("type(self)", type(process))] if is_subclass else parts


class Survey:
    """One walk through all that stock pickle would send."""

    def __init__(self, roots: Roots) -> None:
        _adapters.load()
        self._roots = roots
        self._trial = StockDryRun()
        self._census = GraphWalk(self._trial.visitor_for)
        self.groups: dict[int, tuple[type, list[Any]]] = {}  # By the id of their type.
        with no_warnings(), mp.spawning(Attachments(concurrent=True)):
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
        return graph.format_route(self._census.places(self._roots, [obj])[0].route)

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
    if type(initialiser) is not FunctionType or not instances.pickle_gets_exception_wrong(
        type(error)
    ):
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
    if module not in ("__main__", "__mp_main__") and not peers.is_importable(module):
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


def _finding(obj: Any, obstacle: Obstacle, place: FoundRoute, is_refused: bool) -> Finding:
    tools = [at for at, holder in enumerate(place.holders) if _is_standard_tool(holder)]
    if tools and not (is_definition(obj) and scope.is_own_code(obj)):
        obj, place = (
            place.holders[tools[0]],
            FoundRoute(place.route[: tools[0]], place.holders[: tools[0]]),
        )
        obstacle = dry_runs.stock_obstacle(obj, TypeError(obstacle.cause), as_message=False)
        what = names.describe(type(obj))
        obstacle = obstacle._replace(cause=f"It is {what}, which holds a part that pickle refuses.")
    path, site = graph.format_route(place.route), origins.of_definition(obj)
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


# SECTION: Finds where the copy that pickle makes of an argument would not do what the original does.


_MOST_LOOKED_AT, _MOST_WATCHED = 10_000, 20
_CODE = Code.COPY_DIFFERS.value


def carries_own_globals(survey: Survey) -> bool:
    """Whether some part is pickled by cloudpickle or dill, which send what `__main__` has."""
    hooks_ = (
        getattr(cls, name, None)
        for cls, _ in survey.groups.values()
        for name in ("__getstate__", "__reduce__")
    )
    codes = (hook.__code__ for hook in hooks_ if type(hook) is FunctionType)
    return any(not {"cloudpickle", "dill"}.isdisjoint(bytecode.names(code)) for code in codes)


def dropped_attributes(survey: Survey) -> Iterator[Slot]:
    """Yield the attributes that a `__getstate__` leaves out, and nothing makes again."""
    for cls, group in survey.groups.values():
        getter = getattr(cls, "__getstate__", None) if scope.is_own_code(cls) else None
        if type(getter) is not FunctionType or not scope.is_own_code(getter):
            continue
        setter = getattr(getattr(cls, "__setstate__", None), "__code__", None)
        remade = bytecode.assigned_attributes(setter) if setter else frozenset()
        if setter and not bytecode.names(setter) <= {"__dict__", "update", *remade}:
            continue
        for obj in group[:_MOST_WATCHED]:
            state = survey.states.get(id(obj), {})
            for name, value in graph.attributes(obj) if id(obj) in survey.states else ():
                shown = (
                    fingerprints.show(value),
                    fingerprints.show(state[name]) if name in state else fingerprints.ABSENT,
                )
                if name not in remade and shown[0] != shown[1]:
                    path = f"{survey.path_of(obj)}.{name}"
                    finding = Finding(
                        _CODE,
                        origins.of_definition(getter),
                        path,
                        f"Worker code uses {path}, which __getstate__ drops. Fork keeps it.",
                        Rewrite(f"Keep {name} in the state, or make it again in __setstate__."),
                        shown,
                        subject=f"{cls.__qualname__}.{name}",
                    )
                    yield Slot(finding, findings.READ, (None, obj), ((graph.ATTRIBUTE, name),))


def identities(survey: Survey) -> Iterator[Slot]:
    """Yield the globals that the arguments hold too: under spawn, those would be two objects."""
    for module, namespace in scope.own_modules().items():
        for name, value in namespace.copy().items():
            cls = type(value)
            is_container = any(cls is kind for kind in (list, dict, set))
            is_marker = cls is object or (scope.is_own_code(cls) and not instances.has_hooks(cls))
            if id(value) not in survey.sent or issubclass(cls, type | enum.Enum):
                continue
            if is_container or is_marker:
                path = path_of_global(module, name)
                cure = "Use only the argument in the worker, or only the global."
                if not is_container:
                    cure = "Make it a member of an Enum, which pickle sends by name."
                finding = Finding(
                    _CODE,
                    origins.of_global(namespace, name),
                    path,
                    f"Worker code counts on {path} being the very object that it gets as"
                    f" {survey.path_of(value)}. Under spawn, that is a copy.",
                    Rewrite(cure),
                    ("one object", "two objects"),
                    subject=f"is {path}",
                )
                when = findings.ALIAS if is_container else findings.COMPARE
                yield Slot(finding, when, (module,), ((graph.ATTRIBUTE, name),))


def _arrays(survey: Survey) -> list[Any]:
    groups = (group for _, group in survey.groups.values() if fingerprints.is_array(group[0]))
    return [array for group in groups for array in group[:_MOST_LOOKED_AT]]


def memory(survey: Survey) -> Iterator[tuple[Any, Finding]]:
    """Yield the arrays for which a worker's write would end up elsewhere."""
    arrays = _arrays(survey)

    def watch(array: Any, what: str, cure: str, *values: str) -> tuple[Any, Finding]:
        path = survey.path_of(array)
        message = f"Worker code writes to {path}, {what}."
        return array, Finding(_CODE, NOWHERE, path, message, Rewrite(cure), (values[0], values[1]))

    shared = (
        one for one in arrays if not fingerprints.is_tensor(one) and fingerprints.is_shared(one)
    )
    for array in itertools.islice(shared, _MOST_WATCHED):
        cure = "Send the file's path, the RawArray or the SharedMemory, and make the array there."
        yield watch(
            array,
            "whose memory is shared, but pickle copies it",
            cure,
            "the parent sees the write",
            "the write is lost",
        )
    private = (
        one for one in arrays if fingerprints.is_tensor(one) and not fingerprints.is_shared(one)
    )
    for array in itertools.islice(private, _MOST_WATCHED):
        yield watch(
            array,
            "a tensor that torch moves to shared memory as it sends it",
            "Call clone() on it in the worker before the write.",
            "the write is private",
            "the parent and all workers see the write",
        )
    spans = sorted(
        ((fingerprints.extent(one), one) for one in arrays), key=lambda pair: pair[0].start
    )
    pairs = (
        (one, other)
        for (first, one), (second, other) in itertools.pairwise(spans)
        if fingerprints.overlap(first, second) and fingerprints.are_copied_apart(one, other)
    )
    for one, other in itertools.islice(pairs, _MOST_WATCHED):
        yield watch(
            one,
            f"which shares memory with {survey.path_of(other)}, but pickle copies each",
            "Keep only one of them, and make the views in the worker.",
            "both change",
            "one changes",
        )


def tensor_extras(survey: Survey) -> Iterator[tuple[Slot | None, Any, Finding]]:
    """Yield what torch leaves out as it sends a tensor: each is a place, or else a hook."""
    tensors = (one for one in _arrays(survey) if fingerprints.is_tensor(one) and one.is_leaf)
    rich = (one for one in tensors if one.grad is not None or one._backward_hooks or vars(one))
    for tensor in itertools.islice(rich, _MOST_WATCHED):
        held = {**vars(tensor), **({} if tensor.grad is None else {"grad": tensor.grad})}
        for name, value in [
            *held.items(),
            *(("<hook>", h) for h in (tensor._backward_hooks or {}).values()),
        ]:
            path = f"{survey.path_of(tensor)}.{name}"
            finding = Finding(
                _CODE,
                origins.of_change(["register_hook" if name == "<hook>" else name]),
                path,
                f"Worker code uses {path}, which torch leaves out as it sends the tensor.",
                Rewrite("Send it as an argument of its own, and attach it again in the worker."),
                (fingerprints.show(value), fingerprints.ABSENT),
                subject=f"tensor.{name}",
            )
            slot = Slot(
                finding,
                findings.READ,
                (None, tensor),
                ((graph.ATTRIBUTE, name),),
                setters=frozenset({"zero_grad"}),
            )
            yield (None, value, finding) if name == "<hook>" else (slot, None, finding)


def too_many_tensors(survey: Survey) -> Iterator[Finding]:
    """On Linux, each tensor's storage travels as an open file."""
    torch = sys.modules.get("torch")
    resource: Any = importlib.import_module("resource") if sys.platform == "linux" else None
    if resource is not None and torch is not None and hasattr(torch, "UntypedStorage"):
        storages = {one.data_ptr() for one in survey.instances(torch.UntypedStorage)}
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if (
            0 < most < len(storages)
            and torch.multiprocessing.get_sharing_strategy() != "file_system"
        ):
            path = survey.path_of(next(survey.instances(torch.Tensor))).partition("[")[0]
            yield Finding(
                Code.OVER_A_LIMIT.value,
                NOWHERE,
                path,
                f"{path} holds {len(storages):,} separate tensors. Under spawn each takes an open"
                f" file, and this process may have {most:,}.",
                Rewrite("Join them in one tensor with offsets, or keep numpy arrays."),
            )


# SECTION: Finds a lock that the parent drops before a spawned worker could have opened it by its name.


_WAITS = {"acquire", "__enter__", "poll", "select", "read", "recv", "sleep", "waitpid", "wait"}
_WAITS |= {"WaitForSingleObject", "WaitForMultipleObjects", "ReadFile"}


def watch(survey: Survey, site: Site, report: Callable[[Finding], None]) -> Callable[[Any], None]:
    """Return what to give the process's `Popen`. It looks when the parent next waits."""
    kinds = [module.SemLock for module in mp.loaded_submodules("synchronize")]
    locks = [(weakref.ref(one), survey.path_of(one)) for one in survey.instances(*kinds)]

    def look(popen: Any, _frame: FrameType, event: str, function: object) -> None:
        if event != "c_call" or getattr(function, "__name__", "") not in _WAITS:
            return
        sys.setprofile(None)
        gc.collect()  # The check's own leftovers may hold a lock.
        for path in [path.partition("._")[0] for lock, path in locks if _is_dropped(lock, popen)]:
            message = (
                f"The parent keeps no reference to {path}. Under spawn on Linux and macOS, its"
                " name is then removed before the worker can open it."
            )
            rewrite = Rewrite("Keep it in a variable or an attribute until the process is joined.")
            report(Finding(Code.LOCK_DROPPED.value, site, path, message, rewrite))

    def begin(popen: Any) -> None:
        if locks and sys.getprofile() is None:
            sys.setprofile(functools.partial(look, popen))

    return begin


def _is_dropped(lock: Callable[[], object], popen: Any) -> bool:
    """Our own launchers keep a lock alive, and those references do not count."""
    held = getattr(popen, "held", None)
    keep_alive = [] if held is None else [held[1], held[0].snapshot.payload.keep_alive]
    ours = sum(one is lock() for listed in keep_alive for one in listed)
    return lock() is None or sys.getrefcount(lock()) - 1 <= ours


judged: dict[int, object] = _state.own({})


def inspect_all(report: Callable[[Callable[[], Iterable[Finding]]], None]) -> None:
    """Do so from now on. A message is walked only if it has something wrong that is new."""

    def reducer_override(pickler: Any, obj: Any) -> Any:
        if type(obj) is FunctionType or issubclass(type(obj), type):
            key = obj.__code__ if type(obj) is FunctionType else obj
            if id(key) not in judged:
                judged[id(key)] = key
                frame = sys._getframe(1)
                report(lambda: _findings(frame) if _is_suspect(obj) else ())
        return message_pickler.reducer_override(pickler, obj)

    mp.submodule(mp.PACKAGES[0], "reduction").ForkingPickler.reducer_override = reducer_override


def _is_suspect(obj: Any) -> bool:
    if names.look_up(*names.name_of(obj)) is not obj:
        return type(obj) is FunctionType or not layout.is_native(obj)
    return why_not_importable(obj) is not None


def _findings(frame: FrameType) -> list[Finding]:
    guard = frame.f_back
    caller = guard and guard.f_back
    if frame.f_code.co_name != "dumps" or caller is None:  # It is a process, which was looked at.
        return []
    message = frame.f_locals["obj"]
    role = sending.role_of(message, caller)
    parts = send_errors.labelled_parts(message, role)
    ours = (names.name_of(type(value))[0].startswith("spawnsafe.") for _, value in parts)
    return [] if any(ours) else Survey(parts).findings()

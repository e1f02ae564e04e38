"""Finds what goes wrong when stock pickle sends a worker's arguments, or a message.

`session` calls this in the process that sends. A `PickleWalk` is a dry run of stock pickle. What
pickle refuses, or sends by a name that a new process lacks, is a finding at once (SS1). Where a
copy would not act as its original does (SS206), the worker is watched for a use of the difference.
A *path* here is an expression for an object, such as "dataset.transform".
"""

from __future__ import annotations

import enum
import functools
import gc
import importlib
import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from .. import _adapters
from .._compat import descriptor_table, layout, mp, pools
from .._compat.interpreter import no_warnings
from .._diagnose import dry_runs
from .._diagnose.explain import depth_obstacles
from .._inspect import bytecode, graph, names, sites
from .._inspect.ownership import MAIN_NAMES, is_definition
from .._inspect.source_files import source_of
from .._messages import peers, send_errors, sending
from .._pickling import instances
from .._pickling.placeholder import Obstacle
from .._pickling.recipes import Attachments
from .._snapshot import descriptors
from .._snapshot.headers import path_of_global
from . import findings, fingerprints, fresh_import, rewrites, user_code
from .findings import NOWHERE, Code, Finding, Rewrite, Site, WatchedName, WatchedPlace, Watches
from .fingerprints import ABSENT, is_shared, is_tensor, show

Roots = list[tuple[str, object]]  # Objects, under the names by which the user knows them.

_MOST_REPORTED = 5  # Objects that have the same obstacle.
_MOST_WATCHED = 20  # Objects of one class, or arrays of one sort.
_MOST_ARRAYS = 10_000  # Arrays of each type that are looked at.
_UNLOADABLE = Obstacle(
    "It is an exception whose __init__ does not take its args, so the worker cannot load it.",
    "Pass all of its parameters to super().__init__.",
)
_CONTAINER_MODULES = {"builtins", "types", "argparse", "functools", "collections", "abc", "enum"}
_PROCESS_ATTRIBUTES = {"_target", "_args", "_kwargs", "_config", "_popen", "_Popen"}
_RESETS_GRAD = frozenset({"zero_grad"})
_BLOCKING_CALLS = {"acquire", "__enter__", "poll", "select", "read", "recv", "sleep", "waitpid"}
_BLOCKING_CALLS |= {"wait", "WaitForSingleObject", "WaitForMultipleObjects", "ReadFile"}


def roots_of(process: object) -> Roots:
    """Return what stock spawn would pickle to start a process."""
    roots = [pair for pair in pools.target_and_arguments(process) if pair[1] is not None]
    roots += ((f"self.{k}", v) for k, v in vars(process).items() if k not in _PROCESS_ATTRIBUTES)
    if pools.worker_type_of(process) == pools.LOADER:
        roots += ((f"args[{index}]", value) for index, value in enumerate(mp.call_of(process)[1]))
    is_subclass = not mp.is_stock_or_ours(_package_of_type(process))
    return [*roots, ("type(self)", type(process))] if is_subclass else roots


def _package_of_type(obj: object) -> str:
    return layout.module_name_of(type(obj)).partition(".")[0]


def _is_internal(obj: object) -> bool:
    return layout.module_name_of(type(obj)).startswith("spawnsafe.")


class PickleWalk:
    """One walk through all that stock pickle would send."""

    def __init__(self, roots: Roots) -> None:
        _adapters.load()
        self._roots = roots
        self._dry_run = dry_runs.StockDryRun(keeps_states=True)
        self._walk = graph.GraphWalk(self._dry_run.visitor_for)
        self.groups: dict[int, tuple[type, list[Any]]] = {}  # The objects, by the id of their type.
        with no_warnings(), mp.spawning(Attachments(concurrent=True)):
            self._walk.visit((value for _, value in roots), self._note)
        self.sent = self._walk.seen  # The objects' ids.
        self.states = self._dry_run.states  # By id, what `__getstate__` has returned.

    def _note(self, cls: type, group: list[Any]) -> None:
        if not any(cls is plain for plain in (str, int, float, bytes, tuple, list, dict)):
            self.groups.setdefault(id(cls), (cls, []))[1].extend(group)

    def instances(self, *bases: type) -> Iterator[Any]:
        for cls, group in self.groups.values():
            yield from group if issubclass(cls, bases) else ()

    def path_of(self, obj: object) -> str:
        return graph.format_route(self._walk.routes_to(self._roots, [obj])[0].route)

    def modules(self) -> set[str]:
        """Return the modules that loading the pickle would import."""
        return {names.name_of(obj)[0] for obj in self.instances(FunctionType, type)}

    def findings(self) -> list[Finding]:
        """Return why the pickle could not be written, or could not be loaded."""
        refused = {id(obj) for obj, _ in self._dry_run.refused}
        by_obstacle: dict[Obstacle, list[Any]] = {}
        for obj, obstacle in self._dry_run.refused:
            if not _is_internal(obj):
                by_obstacle.setdefault(obstacle, []).append(obj)
        for obj in self.instances(FunctionType, type):
            if id(obj) not in refused and (why := _why_not_importable(obj)):
                by_obstacle.setdefault(why, []).append(obj)
        for error in filter(_cannot_be_loaded, self.instances(BaseException)):
            by_obstacle.setdefault(_UNLOADABLE, []).append(error)
        for cls, group in self.groups.values():
            if why := _why_attributes_fail_to_load(cls):
                by_obstacle.setdefault(why, []).append(group[0])
        pairs = [(obj, why) for why, group in by_obstacle.items() for obj in group[:_MOST_REPORTED]]
        routes = self._walk.routes_to(self._roots, [obj for obj, _ in pairs])
        result = [
            _finding(obj, why, route, id(obj) in refused)
            for (obj, why), route in zip(pairs, routes, strict=True)
        ]
        for deep in depth_obstacles("", None, self._walk.depth):
            path = ", ".join(label for label, _ in self._roots if not label.startswith("self._"))
            message = f"What the worker is given cannot be pickled. {deep.cause}"
            result.append(Finding(Code.OVER_A_LIMIT, NOWHERE, path, message, Rewrite(deep.remedy)))
        return result


def findings_in_message(definition: Any, caller: FrameType) -> list[Finding]:
    """Walk the message that is being pickled, if `definition`, a function or class, is at fault.

    `caller` has called the pickler. For a message, it is the stock `ForkingPickler.dumps`, called
    by the wrapper from `sending.guarded_dumps`. Otherwise a process is being pickled.
    """
    if names.look_up(*names.name_of(definition)) is definition:
        is_at_fault = _why_not_importable(definition) is not None
    else:
        is_at_fault = type(definition) is FunctionType or not layout.is_native(definition)
    sender = caller.f_back and caller.f_back.f_back
    if not is_at_fault or caller.f_code.co_name != "dumps" or sender is None:
        return []
    message = caller.f_locals["obj"]
    roots = send_errors.labelled_parts(message, sending.role_of(message, sender))
    return [] if any(_is_internal(value) for _, value in roots) else PickleWalk(roots).findings()


def _cannot_be_loaded(error: BaseException) -> bool:
    """Whether an exception's class cannot be called with its `args`, as pickle will call it."""
    cls = type(error)
    if type(cls.__init__) is not FunctionType or not instances.pickle_gets_exception_wrong(cls):
        return False
    try:
        inspect.signature(cls.__init__).bind(error, *error.args)
    except TypeError:
        return True
    return False


def _why_attributes_fail_to_load(cls: type) -> Obstacle | None:
    """Ask an empty instance for `__setstate__`, as pickle will, if its `__getattr__` answers."""
    if not user_code.defines(cls) or layout.defining_class(cls, "__getattr__") is None:
        return None
    is_plain = layout.native_base(cls) in (object, dict, list) and not instances.has_hooks(cls)
    if not is_plain or layout.defining_class(cls, "__del__") or inspect.isabstract(cls):
        return None
    try:
        getattr(instances.make_empty(cls), "__setstate__", None)
    except Exception as error:
        return Obstacle(
            f"It can be pickled, but loading it raises {type(error).__name__}: pickle asks"
            " __getattr__ for __setstate__ before the object has any attributes.",
            'Begin __getattr__ with: if name.startswith("__"): raise AttributeError(name)',
        )
    return None


def _why_not_importable(obj: Any) -> Obstacle | None:
    """Say why a new process would not find a function or class by name, as this process does."""
    if not user_code.defines(obj):
        return None
    module, qualified = names.name_of(obj)
    what = f"It is sent by its name, {module}.{qualified}"
    if module == "__main__" and not fresh_import.main_runs_again():
        return Obstacle(
            f"{what}, and spawn does not import a __main__ that is a package's, or has no file.",
            "Move it to a module of its own, and import it from there.",
        )
    if module not in MAIN_NAMES and not peers.is_importable(module):
        return _module_not_found(module, qualified)
    if _is_made_by_import(obj, module, qualified):
        return None
    return Obstacle(
        f"{what}, and importing that module does not define it.",
        "Move its definition to the top level of the module, outside the main guard.",
    )


def _is_made_by_import(obj: Any, module: str, qualified: str) -> bool:
    name, record = qualified.partition(".")[0], fresh_import.records.get(module)
    if record is None or fresh_import.is_being_imported(module):
        source = source_of(layout.namespace_of(sys.modules.get(module)))
        return module != "__main__" or name not in source.bound_under_guard_only
    fresh = record.values.get(name)
    if fresh is None:
        return name.startswith("__")  # Such names are not recorded.
    return type(obj) is not FunctionType or name != qualified or fresh.summary == obj.__code__


def _module_not_found(module: str, qualified: str) -> Obstacle:
    return Obstacle(
        f"It is sent by its name, {module}.{qualified}, and no import of that name finds its file.",
        "Put the file's folder on sys.path and import it by its own name. Or send its path to a"
        " top-level function that loads it in the worker.",
    )


def _finding(
    obj: Any, obstacle: Obstacle, way: graph.RouteWithHolders, is_refused: bool
) -> Finding:
    route, holders, cause = way.route, way.holders, obstacle.cause
    # Blame the standard library's queue or archive, which the user knows, not the lock inside it.
    for index, holder in enumerate(() if user_code.defines(obj) else holders):
        package = _package_of_type(holder)
        if package in sys.stdlib_module_names and package not in _CONTAINER_MODULES:
            obj, route, holders = holder, route[:index], holders[:index]
            obstacle = dry_runs.stock_obstacle(obj, TypeError(cause), as_message=False)
            cause = f"It is {names.describe(type(obj))}, which holds a part that pickle refuses."
            break
    path, site = graph.format_route(route), user_code.definition_site(obj)
    code, rewrite = Code.NOT_IMPORTABLE, Rewrite(obstacle.remedy)
    if not is_definition(obj):
        code = Code.UNPICKLABLE
        if not site[0] and (origin := sites.of_object(route, holders, obj)):
            site = user_code.parse_site(origin[1])
        if not site[0] and path.startswith("self."):
            site = user_code.change_site([path.split(".")[1]])
        site = site if site[0] else user_code.variable_site(obj)
    elif is_refused:
        code, cause, rewrite = _why_refused(obj, path, _without_site(cause), rewrite)
    subject = names.name_of(obj if issubclass(type(obj), type) else type(obj))[1]
    if type(obj) is FunctionType:  # Two lambdas may share a line.
        constants = [value for value in obj.__code__.co_consts if type(value) is not CodeType]
        subject = str((obj.__code__.co_code, obj.__code__.co_names, constants))
    message = f"{path} cannot be sent to a worker. {cause}"
    return Finding(code, site, path, message, rewrite, subject=subject)


def _why_refused(obj: Any, path: str, cause: str, rewrite: Rewrite) -> tuple[str, str, Rewrite]:
    """Return the code for a refused function or class, with the best cause and rewrite."""
    module, qualified = names.name_of(obj)
    if type(obj) is FunctionType and "<" in qualified:
        code = Code.LAMBDA if obj.__code__.co_name == "<lambda>" else Code.LOCAL_FUNCTION
        return code, cause, rewrites.for_function(obj, path)
    if "<" in qualified:
        return Code.LOCAL_CLASS, cause, rewrite
    if module not in sys.modules:
        obstacle = _module_not_found(module, qualified)
        return Code.NOT_IMPORTABLE, obstacle.cause, Rewrite(obstacle.remedy)
    if type(obj) is not FunctionType:
        rewrite = rewrites.for_made_class(obj) or rewrite
    elif names.look_up(module, qualified) is not None:
        rewrite = Rewrite(
            f"Let {qualified} keep its name: define it with no decorator, and give the decorated"
            " one another name."
        )
    return Code.WRONG_NAME, cause, rewrite


def _without_site(cause: str) -> str:
    """Remove ", defined at file:line" from a cause, since a finding shows its site already."""
    before, _, rest = cause.partition(", defined at ")
    _, comma, after = rest.partition(", but ") if ", but " in rest else rest.rpartition(", ")
    return before + comma + after


def too_many_tensors(walk: PickleWalk) -> Iterator[Finding]:
    """Yield a finding if sending the tensors, with one descriptor each on Linux, would run out."""
    torch = sys.modules.get("torch")
    resource: Any = importlib.import_module("resource") if sys.platform == "linux" else None
    if resource is None or torch is None or not hasattr(torch, "UntypedStorage"):
        return
    count = len({storage.data_ptr() for storage in walk.instances(torch.UntypedStorage)})
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 < limit < count and torch.multiprocessing.get_sharing_strategy() != "file_system":
        path = walk.path_of(next(walk.instances(torch.Tensor))).partition("[")[0]
        message = (
            f"{path} holds {count:,} separate tensors. Under spawn each takes an open file, and"
            f" this process may have {limit:,}."
        )
        rewrite = Rewrite("Join them in one tensor with offsets, or keep numpy arrays.")
        yield Finding(Code.OVER_A_LIMIT, NOWHERE, path, message, rewrite)


def lock_watcher(
    walk: PickleWalk, site: Site, report: Callable[[Finding], None]
) -> Callable[[Any], None]:
    """Return a function, to be given the process's `Popen`, that finds locks dropped too early.

    In `Process(target=f, args=(Lock(),)).start()` the parent frees the lock, and so removes its
    name, before a spawned worker opens it. A profile function looks when the parent next blocks.
    """
    classes = [module.SemLock for module in mp.loaded_submodules("synchronize")]
    locks = [(weakref.ref(lock), walk.path_of(lock)) for lock in walk.instances(*classes)]

    def on_call(popen: Any, _frame: FrameType, event: str, function: object) -> None:
        if event != "c_call" or getattr(function, "__name__", "") not in _BLOCKING_CALLS:
            return
        sys.setprofile(None)
        gc.collect()  # The check's own leftovers may hold a lock.
        for path in [path.partition("._")[0] for lock, path in locks if _is_dropped(lock, popen)]:
            message = (
                f"The parent keeps no reference to {path}. Under spawn on Linux and macOS, its"
                " name is then removed before the worker can open it."
            )
            rewrite = Rewrite("Keep it in a variable or an attribute until the process is joined.")
            report(Finding(Code.LOCK_DROPPED, site, path, message, rewrite))

    def begin(popen: Any) -> None:
        if locks and sys.getprofile() is None:
            sys.setprofile(functools.partial(on_call, popen))

    return begin


def _is_dropped(lock: Callable[[], object], popen: Any) -> bool:
    """Whether a weakly referenced lock is gone, or is kept alive only by spawnsafe's launcher."""
    ours = popen.count_kept_references(lock()) if hasattr(popen, "count_kept_references") else 0
    return lock() is None or sys.getrefcount(lock()) - 1 <= ours  # Less the argument itself.


def carries_own_globals(walk: PickleWalk) -> bool:
    """Whether some part is pickled by cloudpickle or dill, which send what `__main__` has."""
    classes = (cls for cls, _ in walk.groups.values())
    hooks = (getattr(cls, name, None) for cls in classes for name in ("__getstate__", "__reduce__"))
    codes = (hook.__code__ for hook in hooks if type(hook) is FunctionType)
    return any(not {"cloudpickle", "dill"}.isdisjoint(bytecode.names(code)) for code in codes)


def watch_arguments(watches: Watches, walk: PickleWalk, kind: str | None) -> None:
    """Add the ways in which the copy of a worker's argument would not act as the original does."""
    groups = (group for _, group in walk.groups.values() if fingerprints.is_array(group[0]))
    arrays = [array for group in groups for array in group[:_MOST_ARRAYS]]
    watches.places += (*_dropped_attributes(walk), *_globals_in_arguments(walk, kind))
    _watch_tensor_extras(watches, walk, arrays)
    watches.names += _bare_descriptors(walk)
    for array, what, advice, shown in _misdirected_writes(walk, arrays):
        path = walk.path_of(array)
        message = f"Worker code writes to {path}, {what}."
        finding = Finding(Code.COPY_DIFFERS, NOWHERE, path, message, Rewrite(advice), shown)
        watches.arrays.append((array, finding))


def _dropped_attributes(walk: PickleWalk) -> Iterator[WatchedPlace]:
    """Yield the attributes that a `__getstate__` leaves out, and no `__setstate__` makes again."""
    for cls, group in walk.groups.values():
        getter = getattr(cls, "__getstate__", None) if user_code.defines(cls) else None
        if type(getter) is not FunctionType or not user_code.defines(getter):
            continue
        setter = getattr(getattr(cls, "__setstate__", None), "__code__", None)
        restored = bytecode.assigned_attributes(setter) if setter else frozenset()
        if setter and not bytecode.names(setter) <= {"__dict__", "update", *restored}:
            continue  # What `__setstate__` calls may restore any attribute.
        for obj in (obj for obj in group[:_MOST_WATCHED] if id(obj) in walk.states):
            state = walk.states[id(obj)]
            for name, value in graph.attributes(obj):
                shown = (show(value), show(state[name]) if name in state else ABSENT)
                if name in restored or shown[0] == shown[1]:
                    continue
                path, site = f"{walk.path_of(obj)}.{name}", user_code.definition_site(getter)
                text = f"Worker code uses {path}, which __getstate__ drops. Fork keeps it."
                rewrite = Rewrite(f"Keep {name} in the state, or make it again in __setstate__.")
                subject = f"{cls.__qualname__}.{name}"
                finding = Finding(Code.COPY_DIFFERS, site, path, text, rewrite, shown, (), subject)
                yield WatchedPlace(finding, findings.READ, ((graph.ATTRIBUTE, name),), argument=obj)


def _bare_descriptors(walk: PickleWalk) -> Iterator[WatchedName]:
    """Yield the attributes that hold a descriptor's number, which pickle sends as any number."""
    numbers = descriptor_table.open_files().keys() - {0, 1, 2} if os.name == "posix" else set()
    for cls, group in walk.groups.values():
        named = set() if instances.has_hooks(cls) else descriptors.attributes_handled_by(cls)
        objects = group[:_MOST_WATCHED] if named else ()
        for obj, name, value in ((o, *pair) for o in objects for pair in graph.attributes(o)):
            if type(value) is int and value in numbers and name in named:
                path, subject = f"{walk.path_of(obj)}.{name}", f"{cls.__name__}.{name}"
                text = f"Worker code uses {path}, a descriptor that only fork passes on."
                rewrite = Rewrite("Send a Pipe or a socket, or open the file in the worker.")
                shown = (f"descriptor {value}", "closed, or another file")
                finding = Finding(Code.COPY_DIFFERS, NOWHERE, path, text, rewrite, shown)
                packages = frozenset({_package_of_type(obj)})
                watched = WatchedName(finding._replace(subject=subject), packages)
                yield watched._replace(names=frozenset({name}), is_global=True)


def _globals_in_arguments(walk: PickleWalk, kind: str | None) -> Iterator[WatchedPlace]:
    """Yield the globals that the arguments hold too. Under spawn, each would be two objects."""
    for module, namespace in user_code.modules().items():
        for name, value in namespace.copy().items():
            cls, route = type(value), ((graph.ATTRIBUTE, name),)
            if id(value) not in walk.sent or issubclass(cls, type | enum.Enum):
                continue
            if any(cls is container for container in (list, dict, set)):
                trigger = findings.ALIAS
                rewrite = Rewrite("Use only the argument in the worker, or only the global.")
            elif cls is object or (user_code.defines(cls) and not instances.has_hooks(cls)):
                trigger = findings.COMPARE
                rewrite = Rewrite("Make it a member of an Enum, which pickle sends by name.")
            else:
                continue
            # Sent in one pickle with the arguments, the global is again the same object.
            rewrite = rewrite._replace(fix=rewrites.for_global(kind, module, route).fix)
            path, site = path_of_global(module, name), user_code.global_site(namespace, name)
            text = (
                f"Worker code counts on {path} being the very object that it gets as"
                f" {walk.path_of(value)}. Under spawn, that is a copy."
            )
            shown = ("one object", "two objects")
            finding = Finding(Code.COPY_DIFFERS, site, path, text, rewrite, shown, (), f"is {path}")
            yield WatchedPlace(finding, trigger, route, module)


def _misdirected_writes(
    walk: PickleWalk, arrays: list[Any]
) -> Iterator[tuple[Any, str, str, tuple[str, str]]]:
    """Yield each array where stock spawn would lose or leak a write, with its finding's texts."""
    shared = (array for array in arrays if not is_tensor(array) and is_shared(array))
    for array in itertools.islice(shared, _MOST_WATCHED):
        advice = "Send the file's path, the RawArray or the SharedMemory, and make the array there."
        shown = ("the parent sees the write", "the write is lost")
        yield array, "whose memory is shared, but pickle copies it", advice, shown
    private = (array for array in arrays if is_tensor(array) and not is_shared(array))
    for array in itertools.islice(private, _MOST_WATCHED):
        advice = "Call clone() on it in the worker before the write."
        shown = ("the write is private", "the parent and all workers see the write")
        yield array, "a tensor that torch moves to shared memory as it sends it", advice, shown
    by_address = sorted(arrays, key=lambda array: fingerprints.extent(array).start)
    views = (
        pair for pair in itertools.pairwise(by_address) if fingerprints.are_copied_apart(*pair)
    )
    for array, other in itertools.islice(views, _MOST_WATCHED):
        what = f"which shares memory with {walk.path_of(other)}, but pickle copies each"
        advice = "Keep only one of them, and make the views in the worker."
        yield array, what, advice, ("both change", "one changes")


def _watch_tensor_extras(watches: Watches, walk: PickleWalk, arrays: list[Any]) -> None:
    """Add what torch leaves out as it sends a tensor: attributes, `grad` and backward hooks."""
    tensors = (array for array in arrays if is_tensor(array) and array.is_leaf)
    with_extras = (t for t in tensors if t.grad is not None or t._backward_hooks or vars(t))
    rewrite = Rewrite("Send it as an argument of its own, and attach it again in the worker.")
    for tensor in itertools.islice(with_extras, _MOST_WATCHED):
        attributes = {**vars(tensor), **({} if tensor.grad is None else {"grad": tensor.grad})}
        hooks = [("<hook>", hook) for hook in (tensor._backward_hooks or {}).values()]
        for name, value in [*attributes.items(), *hooks]:
            path, subject = f"{walk.path_of(tensor)}.{name}", f"tensor.{name}"
            site = user_code.change_site(["register_hook" if name == "<hook>" else name])
            text = f"Worker code uses {path}, which torch leaves out as it sends the tensor."
            shown = (show(value), ABSENT)
            finding = Finding(Code.COPY_DIFFERS, site, path, text, rewrite, shown, (), subject)
            if name == "<hook>":
                watches.calls.append((value, finding))
            else:
                place = WatchedPlace(finding, findings.READ, ((graph.ATTRIBUTE, name),))
                watches.places.append(place._replace(argument=tensor, setters=_RESETS_GRAD))

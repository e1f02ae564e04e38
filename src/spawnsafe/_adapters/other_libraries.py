"""The adapters that are too small for a file of their own, one block for each library.

This file is always loaded, so it imports no library at the top. Reducers name their types in
strings, and `_capture_*` (in the parent) and `_restore_*` (in a worker) run only once their library
is imported. `_make_undo_*` serves reusable DataLoader workers. `deny` keeps the changes to a
library's globals from being carried. `registry` explains all these.
"""

from __future__ import annotations

import functools
import gc
import itertools
import re
import sys
from typing import Any

from .. import _state
from .._compat import imports, layout, struct_access
from .._compat.interpreter import no_warnings
from .._inspect.ownership import is_user_module
from .._libraries.paths import deny
from .._pickling.instances import make_empty, reduce_by_hooks
from .._pickling.recipes import Call, Recipe, Refusal, attempt, attempt_step, reducer
from .registry import BY_ADAPTER, Undo, is_imported, nothing_to_undo, register

# --- pandas: its options, and the reference counts behind copy-on-write ---


@reducer("pandas.core.internals.blocks.Block")
def _reduce_block(block: Any, _attachments: object) -> Recipe:
    """Frames that share memory share it in the worker too, so each must copy before it writes."""
    recipe = reduce_by_hooks(block, None)
    if not block.refs.has_reference():
        return recipe
    step = Call(attempt_step, "a pandas block", _mark_block_shared, block)
    return recipe._replace(steps=[*recipe.steps, step])


def _mark_block_shared(block: Any) -> None:
    _state.kept_alive.append(block.copy(deep=False))  # A live shallow copy counts in `block.refs`.


@reducer("pandas.core.internals.managers.SingleBlockManager")
def _reduce_series_manager(manager: Any, _attachments: object) -> Recipe:
    """Keep a Series' block whole: `__getstate__` takes it apart, bypassing `_reduce_block`."""
    return Recipe(type(manager), (manager.blocks[0], manager.axes[0]), attributes=False)


def _pandas_defaults() -> dict[str, Any]:
    options = sys.modules["pandas"]._config.config._registered_options
    return {name: option.defval for name, option in options.items()}


def _capture_pandas() -> dict[str, Any]:
    defaults = _pandas_defaults()
    with no_warnings():  # Deprecated options warn when they are read.
        values = {name: sys.modules["pandas"].get_option(name) for name in defaults}
    return {name: value for name, value in values.items() if value is not defaults[name]}


def _restore_pandas(changed: dict[str, Any]) -> None:
    pandas = sys.modules["pandas"]
    with no_warnings():
        for name, value in changed.items():
            if name in pandas._config.config._registered_options:
                pandas.set_option(name, value)


def _make_undo_for_pandas() -> Undo:
    before = _capture_pandas()
    return lambda: _restore_pandas({k: _pandas_defaults()[k] for k in _capture_pandas()} | before)


register("pandas", _capture_pandas, _restore_pandas, make_undo=_make_undo_for_pandas)

# --- absl: the flags that the program has defined, and the values of all flags ---

_FLAG_FIELDS = ("_value", "present", "using_default_value", "default", "default_unparsed")


def _flag_registry() -> Any:
    return vars(sys.modules["absl.flags"].FLAGS)


def _capture_absl() -> tuple[Any, ...]:
    """Read the flags. For a library's, take only the values: its import defines them again."""
    registry = _flag_registry()
    by_module = registry["__flags_by_module"]
    libraries = {m: by_module[m] for m in by_module if m in sys.modules and not is_user_module(m)}
    library_ids = {id(flag) for flags in libraries.values() for flag in flags}
    changed = [
        (module, flag.name, flag.value, {k: v for k, v in vars(flag).items() if k in _FLAG_FIELDS})
        for module, flags in libraries.items()
        for flag in flags
        if flag.present or flag.value != flag.default
    ]
    user_flags = {k: flag for k, flag in registry["__flags"].items() if id(flag) not in library_ids}
    user_flags_by_module = {m: flags for m, flags in by_module.items() if m not in libraries}
    return registry["__flags_parsed"], user_flags, user_flags_by_module, changed


def _restore_absl(state: tuple[Any, ...]) -> None:
    registry = _flag_registry()
    registry["__flags_parsed"], user_flags, user_flags_by_module, changed = state
    registry["__flags"].update(user_flags)
    registry["__flags_by_module"].update(user_flags_by_module)
    for module, name, value, fields in changed:
        imports.when_imported(module, functools.partial(_set_flag, name, value, fields))


def _set_flag(name: str, value: object, fields: dict[str, Any]) -> None:
    flag = _flag_registry()["__flags"].get(name)
    if flag is not None:
        flag.value = value  # The flags of absl.logging take effect in this property's setter.
        vars(flag).update(fields)


def _make_undo_for_absl() -> Undo:
    registry = _flag_registry()
    was_parsed = registry["__flags_parsed"]
    before = {k: (flag.value, vars(flag).copy()) for k, flag in registry["__flags"].items()}

    def undo() -> None:
        _, user_flags, user_flags_by_module, changed = _capture_absl()
        registry["__flags_parsed"] = was_parsed
        for name in user_flags.keys() - before.keys():
            del registry["__flags"][name]
        for module in user_flags_by_module:
            del registry["__flags_by_module"][module]
        for _, name, *_ in changed:
            unset = (registry["__flags"][name].default, {"present": 0, "using_default_value": True})
            _set_flag(name, *before.get(name, unset))

    return undo


register("absl.flags", _capture_absl, _restore_absl, make_undo=_make_undo_for_absl)
deny("Its keys are the parent's addresses.", "absl.flags._flagvalues", "FLAGS.__flags_by_module_id")

# --- coverage: a measurement that is configured to follow forks, but not spawned workers ---


def _capture_coverage() -> list[str]:
    running = sys.modules["coverage"].Coverage.current() if is_imported("coverage") else None
    if running is None or "multiprocessing" in (running.config.concurrency or ()):
        return []
    follows_forks = {"_exit", "fork"}.intersection(getattr(running.config, "patch", ()))
    return [running.config.serialize()] if follows_forks else []


def _restore_coverage(configurations: list[str]) -> None:
    import coverage

    if coverage.Coverage.current() is None:
        measurement = coverage.Coverage(config_file=f":data:{configurations[0]}", auto_data=True)
        measurement.set_option("run:disable_warnings", ["already-imported", "no-data-collected"])
        measurement.start()


# "sys" means always: nothing else would make the worker import coverage.
register("sys", _capture_coverage, _restore_coverage, make_undo=nothing_to_undo)

# --- Logbook: its compiled stacks of handlers, processors and flags ---


@reducer("logbook._speedups.StackedObject")
def _reduce_stacked_object(obj: object, _attachments: object) -> Recipe:
    return Recipe(make_empty, (type(obj),))  # This compiled base of the handlers has no state.


def _logbook_stacks() -> list[Any]:
    logbook = sys.modules["logbook"]
    return [cls.stack_manager for cls in (logbook.Handler, logbook.Processor, logbook.Flags)]


def _capture_logbook() -> list[list[Any]]:
    stacks = [list(stack.iter_context_objects())[::-1] for stack in _logbook_stacks()]
    return stacks if any(stacks) else []


def _restore_logbook(stacks: list[list[Any]]) -> None:
    for stack in _logbook_stacks():
        for _ in list(stack.iter_context_objects()):
            stack.pop_application()
    for obj in itertools.chain(*stacks):
        obj.push_application()  # With a worker's one thread, `push_thread` would do the same.


register("logbook", _capture_logbook, _restore_logbook)
deny(BY_ADAPTER, "logbook.base", "ContextObject.stack_manager")

# --- threadpoolctl: the thread limits of BLAS and OpenMP ---


@functools.lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> list[Any]:
    """Search the loaded C libraries. Slow, so cached until `_module_count` changes."""
    with no_warnings():
        return list(sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers)


def _capture_thread_pools() -> list[tuple[str, int]]:
    return [(pool.filepath, pool.num_threads) for pool in _thread_pools(len(sys.modules))]


def _restore_thread_pools(limits: list[tuple[str, int]]) -> None:
    for pool in _thread_pools(len(sys.modules)):
        wanted = dict(limits).get(pool.filepath)
        if wanted not in (None, pool.num_threads):
            pool.set_num_threads(wanted)


register("threadpoolctl", _capture_thread_pools, _restore_thread_pools)
_RELOADED = "These cache loaded files, which a worker loads again on demand."
deny(_RELOADED, "threadpoolctl", "_CDLL_CACHE", "ThreadpoolController._system_libraries")

# --- tqdm ---


def _restore_tqdm(_nothing: None) -> None:
    """Give tqdm the lock that copied bars need, without a semaphore that the worker would leak."""
    std = sys.modules["tqdm.std"]
    std.TqdmDefaultWriteLock.mp_lock = None
    std.tqdm.set_lock(std.TqdmDefaultWriteLock())


register("tqdm.std", lambda: None, _restore_tqdm)
_BARS = "These describe the parent's progress bars, and the thread that watches those."
deny(_BARS, "tqdm.std", "tqdm._instances", "tqdm._lock", "tqdm.monitor", "TqdmDefaultWriteLock")

# --- OpenCV ---


def _capture_opencv() -> tuple[int, bool, bool]:
    cv2 = sys.modules["cv2"]
    return cv2.getNumThreads(), cv2.useOptimized(), cv2.ocl.useOpenCL()


def _restore_opencv(state: tuple[int, bool, bool]) -> None:
    cv2 = sys.modules["cv2"]
    threads, uses_optimized, uses_opencl = state
    if cv2.getNumThreads() != threads:
        cv2.setNumThreads(threads)
    cv2.setUseOptimized(uses_optimized)
    cv2.ocl.setUseOpenCL(uses_opencl)


register("cv2", _capture_opencv, _restore_opencv)

# --- matplotlib: rcParams, read through `dict` since asking for the backend would choose one ---


def _capture_matplotlib() -> dict[str, Any]:
    matplotlib = sys.modules["matplotlib"]
    current, original = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))
    changed = {name: value for name, value in current if repr(value) != repr(original.get(name))}
    backend = dict(current)["backend"]
    changed.pop("backend", None)
    if isinstance(backend, str) and "inline" not in backend:  # A worker has no notebook to draw in.
        changed["backend"] = backend
    return changed


def _restore_matplotlib(changed: dict[str, Any]) -> None:
    with no_warnings():
        sys.modules["matplotlib"].rcParams.update(changed)


def _make_undo_for_matplotlib() -> Undo:
    settings = sys.modules["matplotlib"].rcParams
    before = dict(dict.items(settings))
    return lambda: dict.update(settings, before)


register(
    "matplotlib", _capture_matplotlib, _restore_matplotlib, make_undo=_make_undo_for_matplotlib
)
deny(BY_ADAPTER, "matplotlib", "rcParams")
deny(_RELOADED, "matplotlib.font_manager", "_get_font")

# --- SciPy: what the special functions do about errors ---


def _restore_scipy(actions: dict[str, str]) -> None:
    sys.modules["scipy.special"].seterr(**actions)


register("scipy.special", lambda: sys.modules["scipy.special"].geterr(), _restore_scipy)

# --- pyarrow: the sizes of its two thread pools ---


def _capture_arrow() -> tuple[int, int]:
    return sys.modules["pyarrow"].cpu_count(), sys.modules["pyarrow"].io_thread_count()


def _restore_arrow(counts: tuple[int, int]) -> None:
    sys.modules["pyarrow"].set_cpu_count(counts[0])
    sys.modules["pyarrow"].set_io_thread_count(counts[1])


register("pyarrow", _capture_arrow, _restore_arrow)

# --- XGBoost: its global configuration ---


def _restore_xgboost(config: dict[str, Any]) -> None:
    sys.modules["xgboost"].set_config(**config)


register("xgboost", lambda: sys.modules["xgboost"].get_config(), _restore_xgboost)

# --- frozenlist: aiohttp keeps its signals in these, and Cython cannot pickle their flag ---


@reducer("frozenlist._frozenlist.FrozenList")
def _reduce_frozen_list(items: Any, _attachments: object) -> Recipe:
    filling = Call(_fill_frozen_list, items, list(items), items.frozen)
    return Recipe(make_empty, (type(items),), [filling])


def _fill_frozen_list(items: Any, contents: list[Any], is_frozen: bool) -> None:
    base: Any = layout.native_base(type(items))
    base.__init__(items, contents)
    if is_frozen:
        base.freeze(items)


# --- wrapt: proxies, which pass every question about themselves on to their target ---

_WRAPPER_FIELDS = ("instance", "wrapper", "enabled", "binding", "parent", "owner")


def register_wrapt() -> None:
    """Register the proxies by type, since their names depend on wrapt's version and build."""
    wrapt = sys.modules["wrapt"]
    public = (wrapt.FunctionWrapper, wrapt.BoundFunctionWrapper, wrapt.CallableObjectProxy)
    reducer(*_wrapt_bases(), *public)(_reduce_proxy)


def _wrapt_bases() -> tuple[Any, Any]:
    """Return the base class of all proxies, and that of all function wrappers."""
    import wrapt

    return wrapt.FunctionWrapper.__mro__[-2], wrapt.FunctionWrapper.__mro__[1]


def _reduce_proxy(proxy: Any, _attachments: object) -> Recipe:
    _, wrapper_base = _wrapt_bases()
    arguments = [proxy.__wrapped__]
    if issubclass(type(proxy), wrapper_base):
        fields = (f"_self_{name}" for name in _WRAPPER_FIELDS)
        arguments += [getattr(proxy, field) for field in fields if field in vars(wrapper_base)]
    filling = Call(attempt_step, "a proxy", _fill_proxy, proxy, arguments)
    return Recipe(make_empty, (type(proxy),), [filling])


def _fill_proxy(proxy: object, arguments: list[Any]) -> None:
    proxy_base, wrapper_base = _wrapt_bases()
    (proxy_base if len(arguments) == 1 else wrapper_base).__init__(proxy, *arguments)


# --- lxml: a parser is made again with the same options, which it keeps in C ---

_COMMON_OPTIONS = (
    *("no_network", "recover", "huge_tree", "remove_blank_text", "remove_comments", "remove_pis"),
    *("collect_ids", "compact"),
)
_XML_OPTIONS = ("strip_cdata", "ns_clean", "attribute_defaults", "dtd_validation", "load_dtd")


@reducer("lxml.etree.XMLParser", "lxml.etree.HTMLParser")
def _reduce_parser(parser: Any, _attachments: object) -> Recipe:
    from lxml import etree

    is_xml = isinstance(parser, etree.XMLParser)
    base = etree.XMLParser if is_xml else etree.HTMLParser

    def has(option: str, off: object = False, on: object = True) -> bool:
        return struct_access.has_option(parser, lambda value: base(**{option: value}), off, on)

    names = _COMMON_OPTIONS + (_XML_OPTIONS if is_xml else ("default_doctype",))
    options: dict[str, Any] = {name: has(name) for name in names}
    if is_xml:  # This option is False, "internal" or True, and so takes two flags.
        options["resolve_entities"] = has("resolve_entities", on="internal") and "internal"
        if has("resolve_entities") and has("resolve_entities", off="internal"):
            options["resolve_entities"] = True
    if type(parser) is not base or _parser_parts(parser) != _parser_parts(base(**options)):
        raise Refusal(
            "It is an lxml parser with a target, a schema or a class lookup, which it keeps in C.",
            "Create it in the worker, in a function given to spawnsafe.register_setup.",
        )
    options["encoding"] = struct_access.object_within(parser, bytes)
    return Recipe(attempt, ("an lxml parser", _make_parser, (base, options)))


def _parser_parts(parser: Any) -> set[str]:
    """Name the types that a parser holds, less its encoding and the contexts made on first use."""
    types = {type(part).__name__ for part in gc.get_referents(parser)}
    return {name for name in types if "Context" not in name and name != "bytes"}


def _make_parser(base: Any, options: dict[str, Any]) -> object:
    return base(**options)


# --- PySide: the signals that a class of the user's declares ---


@reducer("PySide6.QtCore.Signal")
def _reduce_signal(signal: Any, _attachments: object) -> Recipe:
    """`str` gives the signatures, as "done(int); done(QString)". Signal takes types by name."""
    signatures = [text.removesuffix(")").partition("(") for text in str(signal).split("; ")]
    overloads = [tuple(re.findall(r"(?:[^,<]|<[^>]*>+)+", types)) for _, _, types in signatures]
    arguments = (type(signal), signatures[0][0], overloads)
    return Recipe(attempt, ("a Qt signal", _make_signal, arguments))


def _make_signal(cls: Any, name: str, overloads: list[tuple[str, ...]]) -> object:
    return cls(*(overloads if overloads[1:] else overloads[0]), name=name)


deny("PySide puts the parent's own application here.", "builtins", "qApp")

# --- Libraries that need only denials ---

deny("A worker registers GDAL's drivers for itself.", "rasterio._env", "_have_registered_drivers")
deny("cffi caches its types here, and a worker refills that.", "_soundfile", "ffi")
deny("msgspec refills this cache as it decodes.", "msgspec._core", "_struct_lookup_cache")
deny("This state describes machine code in the parent's memory.", "llvmlite")
deny("Cython's modules share their types here, as they are imported.", "_cython")
_PARSED = "A shell keeps parsed source here, for tracebacks and completion. It is made on demand."
deny(_PARSED, "executing")
deny(_PARSED, "stack_data")
deny(_PARSED, "parso", "cache", "grammar._loaded_grammars")
deny(_PARSED, "jedi", "cache", "inference", "parser_utils")
_LAZY = "These lazy collections fill themselves on first use."
deny(_LAZY, "pytz", "all_timezones", "all_timezones_set")
deny(_LAZY, "pytz", "common_timezones", "common_timezones_set")
deny("A worker's own `FFI()` refills this cache.", "cffi.model", "_typecache_cffi_backend")
deny("A worker's own `FFI()` sets these.", "cffi.api", "FFI.NULL", "FFI.CData", "FFI.CType")
deny("They describe the parent's event loops.", "asgiref.sync", "AsyncToSync.loop_thread_executors")
deny("They describe the parent's event loops.", "gevent", "os._closing_fd_to_event", "_hub_local")
deny("They describe the parent's event loops.", "eventlet.hubs")
_SPECIFICATIONS = "declarations.BuiltinImplementationSpecifications"
deny("A worker refills this cache.", "zope.interface", _SPECIFICATIONS)
deny("They describe the parent's event loops.", "tornado.ioloop", "IOLoop._ioloop_for_asyncio")
_EXECUTOR = "They describe the parent's executor and its threads."
for _loky in ("loky", "joblib.externals.loky"):
    deny(_EXECUTOR, _loky, "reusable_executor._executor", "process_executor._threads_wakeups")
deny("As in multiprocessing, they describe the parent's process.", "billiard", "util", "process")


@reducer("gevent._gevent_clocal.local", "gevent.local.local")
def _reduce_greenlet_local(local: Any, _attachments: object) -> Recipe:
    """Libraries make these for `threading.local` once gevent has patched that."""
    steps = [Call(setattr, local, name, value) for name, value in local.__dict__.items()]
    return Recipe(type(local), (), steps, attributes=False)

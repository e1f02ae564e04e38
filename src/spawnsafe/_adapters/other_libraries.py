"""Settings of libraries that need no reducers: those kept in C, and denials."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from .._compat import layout
from .._compat.interpreter import no_warnings
from .._libraries.paths import deny
from .._pickling.instances import make_empty
from .._pickling.recipes import Call, Recipe, reducer
from .registry import register


def _capture_opencv() -> tuple[int, bool, bool]:
    cv2 = sys.modules["cv2"]
    return cv2.getNumThreads(), cv2.useOptimized(), cv2.ocl.useOpenCL()


def _restore_opencv(state: tuple[int, bool, bool]) -> None:
    cv2 = sys.modules["cv2"]
    if cv2.getNumThreads() != state[0]:
        cv2.setNumThreads(state[0])
    cv2.setUseOptimized(state[1])
    cv2.ocl.setUseOpenCL(state[2])


def _capture_matplotlib() -> dict[str, Any]:
    matplotlib = sys.modules["matplotlib"]
    # Through dict, since asking rcParams for the backend would make it choose one.
    current, original = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))
    changed = {name: value for name, value in current if repr(value) != repr(original.get(name))}
    backend = dict(current)["backend"]
    changed.pop("backend", None)
    if isinstance(backend, str) and "inline" not in backend:
        changed["backend"] = backend
    return changed


def _restore_matplotlib(changed: dict[str, Any]) -> None:
    with no_warnings():
        sys.modules["matplotlib"].rcParams.update(changed)


def _mark_matplotlib() -> Callable[[], None]:
    settings = sys.modules["matplotlib"].rcParams
    before = dict(dict.items(settings))
    return lambda: dict.update(settings, before)


def _capture_special() -> object:
    return sys.modules["scipy.special"].geterr()


def _restore_special(actions: dict[str, str]) -> None:
    sys.modules["scipy.special"].seterr(**actions)


def _capture_arrow() -> tuple[int, int]:
    return sys.modules["pyarrow"].cpu_count(), sys.modules["pyarrow"].io_thread_count()


def _restore_arrow(state: tuple[int, int]) -> None:
    sys.modules["pyarrow"].set_cpu_count(state[0])
    sys.modules["pyarrow"].set_io_thread_count(state[1])


def _restore_bars(_state: object) -> None:
    """A bar of the parent's needs a lock. One of multiprocessing's would leak with the worker."""
    bars = sys.modules["tqdm.std"]
    bars.TqdmDefaultWriteLock.mp_lock = None
    bars.tqdm.set_lock(bars.TqdmDefaultWriteLock())


def _capture_hdf5() -> dict[str, Any]:
    config = sys.modules["h5py"].get_config()
    return {name: getattr(config, name) for name in ("track_order", "complex_names", "bool_names")}


def _restore_hdf5(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(sys.modules["h5py"].get_config(), name, value)


@functools.lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> list[Any]:
    """Looking through the loaded C libraries is slow, and only an import is likely to add one."""
    with no_warnings():
        return list(sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers)


def _capture_thread_pools() -> list[tuple[str, int]]:
    return [(pool.filepath, pool.num_threads) for pool in _thread_pools(len(sys.modules))]


def _restore_thread_pools(limits: list[tuple[str, int]]) -> None:
    for pool in _thread_pools(len(sys.modules)):
        wanted = dict(limits).get(pool.filepath)
        if wanted not in (None, pool.num_threads):
            pool.set_num_threads(wanted)


def _logbook_stacks() -> list[Any]:
    logbook = sys.modules["logbook"]
    kinds = (logbook.Handler, logbook.Processor, logbook.Flags)
    return [kind.stack_manager for kind in kinds]


@reducer("logbook._speedups.StackedObject")
def _reduce_stacked(obj: object, _attachments: object) -> Recipe:
    """The compiled base of Logbook's handlers has only methods."""
    return Recipe(make_empty, (type(obj),))


@reducer("frozenlist._frozenlist.FrozenList")
def _reduce_frozen_list(items: Any, _attachments: object) -> Recipe:
    """aiohttp keeps its signals in these, and Cython cannot pickle their flag."""
    filling = Call(_fill_frozen_list, items, list(items), items.frozen)
    return Recipe(make_empty, (type(items),), [filling])


def _fill_frozen_list(items: Any, contents: list[Any], is_frozen: bool) -> None:
    base: Any = layout.native_base(type(items))
    base.__init__(items, contents)
    if is_frozen:
        base.freeze(items)


def _capture_logbook() -> list[Any]:
    """Its stacks are compiled. A worker has one thread, for which each push has the same effect."""
    stacks = [list(stack.iter_context_objects())[::-1] for stack in _logbook_stacks()]
    return stacks if any(stacks) else []


def _restore_logbook(stacks: list[Any]) -> None:
    for stack in _logbook_stacks():
        for _ in list(stack.iter_context_objects()):
            stack.pop_application()
    for obj in itertools.chain(*stacks):
        obj.push_application()


register("logbook", _capture_logbook, _restore_logbook)
register("h5py", _capture_hdf5, _restore_hdf5)
register("threadpoolctl", _capture_thread_pools, _restore_thread_pools)
register("tqdm.std", lambda: None, _restore_bars)
register("cv2", _capture_opencv, _restore_opencv)
register("matplotlib", _capture_matplotlib, _restore_matplotlib, _mark_matplotlib)
register("scipy.special", _capture_special, _restore_special)
register("pyarrow", _capture_arrow, _restore_arrow)

deny("Its adapter carries it.", "matplotlib", "rcParams")
deny(
    "They describe the parent's bars, and the thread that watches them.",
    "tqdm.std",
    *("tqdm._instances", "tqdm._lock", "tqdm.monitor", "TqdmDefaultWriteLock"),
)
deny("Its adapter carries them.", "logbook.base", "ContextObject.stack_manager")
deny(
    "It loads the same C libraries again on demand.",
    "threadpoolctl",
    "_CDLL_CACHE",
    "ThreadpoolController._system_libraries",
)
_COMPILED = "It describes machine code in the parent's memory. A worker compiles its own."
deny(_COMPILED, "llvmlite")
deny(_COMPILED, "numba.np.ufunc.parallel")
deny(
    _COMPILED,
    "numba.core",
    "runtime",
    "typeconv",
    "cgutils",
    "callconv",
    "types.abstract",
    "codegen",
)
deny(
    _COMPILED,
    "numba.core",
    *(
        "registry.cpu_target",
        "datamodel.manager.DataModelManager._cache",
        "bytecode.FunctionIdentity",
    ),
    *("environment.Environment._memo", "serialize._unpickled_memo", "compiler_machinery"),
    *(
        f"typing.templates.FunctionTemplate.{name}"
        for name in (
            "_impl_cache",
            "_compiled_overloads",
            "_overload_cache",
            "_inline_overloads",
        )
    ),
    "dispatcher._DispatcherBase.*",
    "dispatcher._MemoMixin",
    "types.functions.BaseFunction._impl_keys",
)
deny(_COMPILED, "numba.core", "typing.context.BaseContext.*", "base.BaseContext.*")
deny("Cython's modules share their types here, as they are imported.", "_cython")
deny("It loads the same fonts again on demand.", "matplotlib.font_manager", "_get_font")
deny(
    "They fill themselves on first use.",
    "pytz",
    *("all_timezones", "all_timezones_set", "common_timezones", "common_timezones_set"),
)
deny(
    "Making an FFI makes these again.",
    "cffi",
    "model._typecache_cffi_backend",
    *(f"api.FFI.{name}" for name in ("NULL", "CData", "CType")),
)
deny("They describe the parent's event loops.", "asgiref.sync", "AsyncToSync.loop_thread_executors")
deny("They describe the parent's event loops.", "tornado.ioloop", "IOLoop._ioloop_for_asyncio")
deny("As multiprocessing's, they describe the parent's process.", "billiard", "util", "process")

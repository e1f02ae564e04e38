"""The adapter for numba: a jitted function arrives with the machine code that the parent compiled.

That saves seconds in each worker. It also gives fork's results, since numba freezes the globals
that a function reads into its code. The code is sent as numba's own disk cache would store it. What
that cache would refuse is compiled again in the worker.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import sys
import weakref
from typing import Any

from .. import _state
from .._inspect.ownership import defining_module
from .._libraries.paths import denied_items, deny
from .._pickling import instances
from .._pickling.recipes import SENT_PARTS, Attachments, Call, Recipe, attempt, reducer
from .registry import WARM_UPS, Undo, register

_DISPATCHER = "numba.core.registry.CPUDispatcher"
_WHAT = "a jitted function"
# A function's symbols have a serial number. A worker's own must differ from any of its parent's.
_NUMBERS_APART = 1 << 30

_object_code: weakref.WeakKeyDictionary[Any, Any] = _state.container(weakref.WeakKeyDictionary())
# In a worker, by their object code. numba cannot unload one, so a reusable worker keeps them.
_libraries: dict[bytes, Any] = _state.container({})
_dispatchers: list[Any] = _state.container([])  # Those that this worker has loaded.


@reducer(_DISPATCHER)
def _reduce_dispatcher(dispatcher: Any, attachments: Attachments) -> Recipe:
    results = list(dispatcher.overloads.values())
    compiled = [parts for parts in map(_describe, results) if parts is not None]
    if not dispatcher._can_compile and len(compiled) < len(results):
        return instances.reduce_by_hooks(dispatcher, None)  # numba compiles each one as it loads.
    attachments.loads_per_worker |= any(result.reload_init for result in results)  # Its threads.
    options = (dispatcher.locals, dispatcher.targetoptions, dispatcher._compiler.pipeline_class)
    uses_disk = type(dispatcher._cache).__name__ != "NullCache"
    made = (type(dispatcher), dispatcher._uuid, dispatcher.py_func, *options, uses_disk)
    step = Call(_add_compiled, dispatcher, compiled, dispatcher._can_compile)
    return Recipe(attempt, (_WHAT, _make_dispatcher, made), [step], attributes=False)


def _describe(result: Any) -> tuple[Any, ...] | None:
    """Return the arguments for `_load_result`, or None if the code holds addresses or objects."""
    library, types = result.library, f"{result.signature}".lower()
    if result.objectmode or result.lifted or "jitclass" in types or "dispatcher" in types:
        return None
    try:
        if library.has_dynamic_globals or not result.environment.can_cache():
            return None
        if library not in _object_code:
            module = library._final_module.clone()
            code = library.codegen._tm.emit_object(module)
            shared = library._get_module_for_linking().as_bitcode()
            _object_code[library] = (library.name, "object", (code, shared))
        description = copy.copy(result.fndesc)
        description.typemap = description.calltypes = None
        environments = [result.environment, *result._find_referenced_environments()]
        environments += result.referenced_envs or ()
        reduced = [Call(attempt, _WHAT, *environment.__reduce__()) for environment in environments]
    except Exception:  # This numba keeps its code in another way.
        return None
    return _object_code[library], description, result.signature, result.reload_init, reduced


def _make_dispatcher(
    cls: Any, uuid: str, function: Any, local: Any, options: Any, pipeline: Any, uses_disk: bool
) -> Any:
    dispatcher = cls._rebuild(uuid, function, local, options, True, [])
    dispatcher._compiler.pipeline_class = pipeline
    if uses_disk:
        with contextlib.suppress(RuntimeError):  # The source file has gone.
            dispatcher.enable_caching()
    _dispatchers.append(dispatcher)
    return dispatcher


def _add_compiled(dispatcher: Any, compiled: list[Any], can_compile: bool) -> None:
    if not any(dispatcher is loaded for loaded in reversed(_dispatchers)):
        return  # It is a placeholder.
    if compiled:
        warm_up()
    for parts in compiled:
        try:
            result = _load_result(dispatcher.targetctx, *parts)
        except Exception:  # The function is compiled when it is called.
            can_compile = True
            continue
        context = dispatcher.targetctx
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        dispatcher.add_overload(result)
    dispatcher._can_compile = can_compile


def _load_result(
    context: Any, state: Any, description: Any, signature: Any, inits: Any, environments: Any
) -> Any:
    """As `CompileResult._rebuild`, but with the library that an earlier epoch has loaded."""
    from numba.core.compiler import compile_result

    for initialise in inits or ():
        initialise()
    code = state[2][0]
    if code not in _libraries:
        _libraries[code] = context.codegen().unserialize_library(state)
    library, environment = _libraries[code], environments[0]
    entry_point = context.get_executable(library, description, environment)
    for other in environments[1:]:
        library.codegen.set_env(other.env_name, other)
    return compile_result(
        target_context=context,
        typing_context=context.typing_context,
        library=library,
        environment=environment,
        entry_point=entry_point,
        fndesc=description,
        type_annotation="",
        signature=signature,
        objectmode=False,
        lifted=(),
        reload_init=inits,
        referenced_envs=environments[1:],
    )


def has_compiled() -> bool:
    """Whether this process has set up numba's compiler, as its first compilation does."""
    runtime = sys.modules.get("numba.core.runtime.nrt")
    return runtime is not None and bool(runtime.rtsys._init)


@functools.cache
def warm_up() -> None:
    """Set up numba's compiler, which takes half a second."""
    from numba.core import entrypoints, registry

    entrypoints.init_all()
    registry.cpu_target.target_context.refresh()


def _capture() -> int:
    """Return which run of `_NUMBERS_APART` numbers is in use. To call `next` would use one up."""
    counter = sys.modules["numba.core.bytecode"].FunctionIdentity._unique_ids
    return int(repr(counter).removeprefix("count(").removesuffix(")")) // _NUMBERS_APART


def _restore(run: int) -> None:
    identity = sys.modules["numba.core.bytecode"].FunctionIdentity
    start = max(next(identity._unique_ids), (run + 1) * _NUMBERS_APART)
    identity._unique_ids = itertools.count(start)


def _make_undo() -> Undo:
    def undo() -> None:
        """numba holds each function's compiled code, and that holds the function's globals."""
        while _dispatchers:
            dispatcher = _dispatchers.pop()
            dispatcher._make_finalizer()()
            dispatcher._reset_overloads()
        sys.modules["numba.core.dispatcher"]._MemoMixin._recent.clear()
        sys.modules["numba.core.serialize"]._unpickled_memo.clear()

    return undo


def _is_own_template(item: Any) -> bool:
    """Whether an item of a typing registry is for a helper that numba has made while compiling."""
    target, kind = item if type(item) is tuple and len(item) == 2 else (None, None)
    templates = getattr(kind, "templates", ()) if target is not None else [item]
    parts = [getattr(t, name, None) for t in templates for name in ("key", "_overload_func")]
    functions = [getattr(part, "_defn", part) for part in parts if callable(part)]
    return bool(functions) and all(defining_module(f).startswith("numba.") for f in functions)


denied_items["numba"] = _is_own_template
register("numba", _capture, _restore, make_undo=_make_undo)
SENT_PARTS[_DISPATCHER] = lambda dispatcher: [dispatcher.py_func]
WARM_UPS["numba"] = (has_compiled, warm_up)

_JIT = "This state describes machine code in the parent's memory. A worker sets up its own."
deny(_JIT, "numba.np.ufunc.parallel")
deny(_JIT, "numba.core", "runtime", "typeconv", "cgutils", "callconv", "types.abstract", "codegen")
deny(_JIT, "numba.core", "registry.cpu_target", "datamodel.manager.DataModelManager._cache")
deny(_JIT, "numba.core", "bytecode.FunctionIdentity", "environment.Environment._memo")
deny(_JIT, "numba.core", "serialize._unpickled_memo", "compiler_machinery")
deny(_JIT, "numba.core", "typing.context.BaseContext.*", "base.BaseContext.*")
deny(_JIT, "numba.core.dispatcher", "_DispatcherBase.*", "_MemoMixin")
deny(_JIT, "numba.core.types.functions", "BaseFunction._impl_keys")
for _cache in ("_impl_cache", "_compiled_overloads", "_overload_cache", "_inline_overloads"):
    deny(_JIT, "numba.core.typing.templates", f"FunctionTemplate.{_cache}")
deny(_JIT, "numba.core", "externals", "entrypoints", "base._load_global_helpers", "event")
deny(_JIT, "numba.core", "cpu.rtsys", "types.abstract.Type._code")
deny("llvmlite caches a type's text here.", "*", "_StrCaching__cached_str")
_BY_IMPORTS = "numba's own imports fill these registries, and compiling adds only caches to them."
deny(_BY_IMPORTS, "numba", "cpython", "np.arraymath", "np.arrayobj", "np.npyimpl")

"""Reducers for built-in types that pickle refuses or gets wrong, for snapshots and messages."""

from __future__ import annotations

import functools
import itertools
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._compat import layout, struct_access, wrappers
from .._inspect import names
from .instances import make_empty
from .placeholder import Placeholder
from .recipes import REFUSAL_CHECKS, Call, Recipe, Refusal, attempt, never_carried, reducer

LIST_ITERATORS: tuple[type, ...] = (type(iter([])), type(reversed([])))
_MOST_REPLAYED = 100_000  # Restoring an `lru_cache`'s hits and misses takes a call for each.
_MOST_CHECKED = 64  # A larger cache's results are not searched for uncarried objects.
_CO_VARARGS, _CO_VARKEYWORDS = 0x04, 0x08  # As in `inspect`, which is slow to import.


def initialised(cls: type, *args: Any) -> object:
    """Make an instance with its native base's `__new__` and `__init__`."""
    obj = make_empty(cls, *args)
    if type(obj) is not Placeholder:
        layout.native_base(cls).__init__(obj, *args)  # type: ignore[misc]
    return obj


@reducer(wrappers.Wrapper)
def _reduce_wrapper(wrapper: wrappers.Wrapper, _attachments: object) -> Recipe:
    arguments = (".".join(wrapper.place), names.load_global, wrapper.place)
    return Recipe(attempt, arguments, attributes=False)


@reducer(staticmethod, classmethod, code=True)
def _reduce_method_decorator(decorated: Any, _attachments: object) -> Recipe:
    return Recipe(_decorate, (type(decorated), decorated.__func__))


def _decorate(cls: type, function: object) -> object:
    if type(function) is Placeholder:
        return function
    decorated = initialised(cls, function)
    vars(decorated).clear()  # `__init__` copied attributes from a function that may be half loaded.
    return decorated


@reducer(property, code=True)
def _reduce_property(obj: property, _attachments: object) -> Recipe:
    parts = [vars(property)[name].__get__(obj) for name in ("fget", "fset", "fdel")]
    return Recipe(_make_property, (type(obj), *parts, obj.__doc__))


def _make_property(cls: type, getter: Any, setter: Any, deleter: Any, doc: str | None) -> object:
    return getter if type(getter) is Placeholder else initialised(cls, getter, setter, deleter, doc)


@reducer(types.MemberDescriptorType, types.GetSetDescriptorType, code=True)
@reducer(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
def _reduce_descriptor(descriptor: Any, _attachments: object) -> Recipe:
    return Recipe(_class_dict_entry, (descriptor.__objclass__, descriptor.__name__))


def _class_dict_entry(cls: Any, name: str) -> object:
    return cls if type(cls) is Placeholder else layout.class_dict(cls).get(name)


@reducer(types.MappingProxyType, code=True)
def _reduce_mapping_proxy(proxy: Any, _attachments: object) -> Recipe:
    return Recipe(_make_mapping_proxy, (layout.proxied_mapping(proxy),))


def _make_mapping_proxy(mapping: Any) -> object:
    return types.MappingProxyType(mapping)


@reducer(*(f"builtins.{o}dict_{view}" for o in ("", "o") for view in ("keys", "values", "items")))
def _reduce_dict_view(view: Any, _attachments: object) -> Recipe:
    return Recipe(_make_dict_view, (layout.proxied_mapping(view), type(view).__name__))


def _make_dict_view(mapping: Any, kind: str) -> object:
    return getattr(layout.native_base(type(mapping)), kind.partition("_")[2])(mapping)


def position_steps(iterators: Iterable[Any]) -> list[Call]:
    """Return the steps that advance some `LIST_ITERATORS` again, once all lists are filled.

    In a cycle, pickle may load an iterator while its list is still empty, and then it stays at 0.
    """
    reduced = ((iterator, iterator.__reduce__()) for iterator in iterators)
    return [Call(_set_position, iterator, each[2]) for iterator, each in reduced if each[2:]]


def _set_position(iterator: Any, position: int) -> None:
    if type(iterator) is not Placeholder:
        iterator.__setstate__(position)


@reducer(functools.partial)
def _reduce_partial(partial: Any, _attachments: object) -> Recipe:
    state = (partial.func, partial.args, partial.keywords)
    # `partial.__new__` demands a callable, and the real one may refer back to the partial.
    return Recipe(make_empty, (type(partial), len), [Call(_fill_partial, partial, *state)])


def _fill_partial(partial: Any, function: Any, args: Any, keywords: Any) -> None:
    state = (function, args, keywords, vars(partial))
    functools.partial.__setstate__(partial, state)  # type: ignore[attr-defined]


@reducer(struct_access.LRU_CACHE, code=True)
def _reduce_cache_for_message(wrapper: Any, _attachments: object) -> Recipe:
    """Send the function without its results. A snapshot calls `reduce_cache` instead."""
    return _cache_recipe(wrapper, struct_access.cache_contents(wrapper)[0], [], 0, 0)


def reduce_cache(wrapper: Any, is_lost: Callable[[object], bool]) -> tuple[Recipe, list[Any]]:
    """Return the recipe of an `lru_cache` wrapper, with its counts, and the results left out.

    Those are results such as connections, of which a worker makes its own.
    """
    function, calls = struct_access.cache_contents(wrapper)
    kept, dropped = [], []
    for call in calls:
        if len(calls) <= _MOST_CHECKED and is_lost(call.result):
            dropped.append(call.result)
        else:
            kept.append(tuple(call))
    return _cache_recipe(wrapper, function, kept, *wrapper.cache_info()[:2]), dropped


def _cache_recipe(wrapper: Any, function: Any, calls: list[Any], hits: int, misses: int) -> Recipe:
    # A wrapper's function cannot be changed, but a partial's can, so the copy wraps a partial. The
    # `len` in it is a dummy, which means "not filled yet".
    relay = Call(functools.partial, len)
    fill = Call(_fill_cache, wrapper, relay, function, calls, hits, misses)
    return Recipe(_make_cache, (relay, wrapper.cache_parameters()), [fill])


def _make_cache(relay: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(relay)


def _fill_cache(
    wrapper: Any, relay: Any, function: Any, calls: list[Any], hits: int, misses: int
) -> None:
    """Refill a cache by calling it while `relay` returns the parent's results."""
    if relay.func is not len or struct_access.cache_contents(wrapper)[0] is not relay:
        return  # The cache has been filled already.
    results: list[object] = []
    relay.__setstate__((lambda *_, **__: results.pop(), (), None, None))
    for _ in range(min(misses - len(calls), _MOST_REPLAYED)):
        try:
            wrapper()  # A call that raises counts as a miss, and stores nothing.
        except IndexError:
            continue
    for args, kwargs, result in calls:
        results[:] = [result]
        wrapper(*args, **kwargs)
    for args, kwargs, _ in calls[-1:] * min(hits, _MOST_REPLAYED):
        wrapper(*args, **kwargs)
    relay.__setstate__((function, (), None, None))


@reducer(weakref.ref)
def _reduce_reference(reference: Any, _attachments: object) -> Recipe:
    target = weakref.ref.__call__(reference)
    return Recipe(_make_reference, (type(reference), target, reference.__callback__))


@reducer(weakref.ProxyType, weakref.CallableProxyType)
def _reduce_proxy(proxy: object, _attachments: object) -> Recipe:
    return Recipe(_make_reference, (None, struct_access.proxy_target(proxy), None))


def _make_reference(cls: Any, target: Any, callback: Any) -> object:
    """Make a weak reference, or a proxy if `cls` is None. The unpickler's memo holds `target`."""
    if target is None:
        target, callback = set(), None  # To make a dead reference: this set is freed on return.
    return weakref.proxy(target) if cls is None else make_empty(cls, target, callback)


@reducer(super)
def _reduce_super(obj: Any, _attachments: object) -> Recipe:
    parts = (vars(super)[name].__get__(obj) for name in ("__thisclass__", "__self__"))
    return Recipe(super, tuple(parts))


@reducer(typing.TypeVar, typing.ParamSpec, "typing.TypeVarTuple", code=True)
def _reduce_type_variable(variable: Any, _attachments: object) -> Recipe:
    options = {}
    for name in ("bound", "covariant", "contravariant", "infer_variance"):
        if getattr(variable, f"__{name}__", None):
            options[name] = getattr(variable, f"__{name}__")
    if sys.version_info >= (3, 13) and variable.has_default():
        options["default"] = variable.__default__
    arguments = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return Recipe(attempt, ("a type variable", _call, (type(variable), arguments, options)))


def _call(function: Any, arguments: Any, options: dict[str, Any]) -> object:
    return function(*arguments, **options)


@reducer("typing.TypeAliasType", code=True)
def _reduce_type_alias(alias: Any, _attachments: object) -> Recipe:
    # The value may name the alias itself, so a later step puts it in `holder`, to be read lazily.
    cell, holder = types.CellType(alias.__value__), Call(list)
    parts = (alias.__name__, alias.__module__, alias.__type_params__, holder)
    return Recipe(_make_type_alias, parts, [Call(list.append, holder, cell)])


def _make_type_alias(name: str, module: str, parameters: Any, holder: list[Any]) -> object:
    namespace: dict[str, Any] = {"__name__": module, "_holder": holder}
    brackets = f"[{', '.join(p.__name__ for p in parameters)}]" if parameters else ""
    exec(f"type {name}{brackets} = _holder[0].cell_contents", namespace)
    return namespace[name]


@reducer("annotationlib.ForwardRef", "typing.ForwardRef", code=True)
def _reduce_forward_reference(reference: Any, _attachments: object) -> Recipe:
    options = {"module": reference.__forward_module__}
    return Recipe(_call, (type(reference), (reference.__forward_arg__,), options), (), False)


@reducer("builtins.sentinel", code=True)  # This type and the next are new in Python 3.15.
def _reduce_sentinel(sentinel: Any, _attachments: object) -> Recipe:
    return Recipe(type(sentinel), (sentinel.__name__,))


@reducer("builtins.lazy_import", code=True)
def _reduce_lazy_import(lazy: object, _attachments: object) -> Recipe:
    return Recipe(_make_lazy_import, (struct_access.lazy_statement(lazy),))


def _make_lazy_import(statement: str) -> object:
    namespace: dict[str, Any] = {"__builtins__": __builtins__, "__name__": __name__}
    exec(statement, namespace)
    return namespace.popitem()[1]


@reducer(types.TracebackType)
def _reduce_traceback(traceback: Any, _attachments: object) -> Recipe:
    """A worker gets the files, functions and lines. The frames' variables stay behind."""
    places = []
    while traceback is not None:
        code, module = traceback.tb_frame.f_code, traceback.tb_frame.f_globals.get("__name__")
        places.append((str(module), code.co_filename, code.co_name, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return Recipe(_make_traceback, (places,))


def _make_traceback(places: list[tuple[str, str, str, int]]) -> types.TracebackType | None:
    traceback, template = None, (lambda: (yield)).__code__
    for module, file, name, line in reversed(places):
        code = template.replace(co_filename=file, co_name=name, co_firstlineno=max(line, 1))
        # A generator's frame, unlike a call's, does not keep the frames of its callers alive.
        frame = types.FunctionType(code, {"__name__": module})().gi_frame
        traceback = types.TracebackType(traceback, frame, -1, line)
    return traceback


@reducer(types.GeneratorType)
def _reduce_generator(generator: Any, _attachments: object) -> Recipe:
    """Rebuild a generator that has not begun, by calling its function with the same arguments."""
    if generator.gi_frame is None:
        return Recipe(_make_exhausted_generator, ())
    if struct_access.is_unfinished_generator(generator):
        raise _refuse_running("generator", generator.gi_code)
    code, frame = generator.gi_code, generator.gi_frame
    closure = struct_access.free_cells(generator)
    function = types.FunctionType(code, frame.f_globals, None, None, closure)
    values = dict(frame.f_locals)
    names = iter(code.co_varnames)
    args = [values[next(names)] for _ in range(code.co_argcount)]
    kwargs = {name: values[name] for name in itertools.islice(names, code.co_kwonlyargcount)}
    if code.co_flags & _CO_VARARGS:
        args += values[next(names)]
    if code.co_flags & _CO_VARKEYWORDS:
        kwargs.update(values[next(names)])
    return Recipe(attempt, ("a generator", _call, (function, args, kwargs)))


def _make_exhausted_generator() -> object:
    generator = (item for item in "")
    generator.close()
    return generator


@never_carried(types.CoroutineType, types.AsyncGeneratorType)
def _refuse_coroutine(coroutine: Any) -> Refusal:
    return _refuse_running("coroutine", getattr(coroutine, "cr_code", None) or coroutine.ag_code)


def _refuse_running(kind: str, code: types.CodeType) -> Refusal:
    return Refusal(
        f"It is a running {kind}, made at {code.co_filename}:{code.co_firstlineno},"
        " and those cannot leave their process.",
        "Create it in the worker (for a dataset, in __iter__), or store the function that"
        " makes it.",
    )


REFUSAL_CHECKS[types.GeneratorType] = struct_access.is_unfinished_generator

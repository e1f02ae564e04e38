"""Finds where the copy that pickle makes of an argument would not do what the original does."""

from __future__ import annotations

import enum
import importlib
import itertools
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._cpython import bytecode
from .._pickling import graph, hooks
from .._snapshot.preface import path_of_global
from . import buffers, origins, outlines, scope, watches
from .findings import NOWHERE, Code, Finding, Rewrite
from .refusals import Survey
from .watches import Slot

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
                    outlines.show(value),
                    outlines.show(state[name]) if name in state else outlines.ABSENT,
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
                    yield Slot(finding, watches.READ, (None, obj), ((graph.ATTRIBUTE, name),))


def identities(survey: Survey) -> Iterator[Slot]:
    """Yield the globals that the arguments hold too: under spawn, those would be two objects."""
    for module, namespace in scope.own_modules().items():
        for name, value in namespace.copy().items():
            cls = type(value)
            is_container = any(cls is kind for kind in (list, dict, set))
            is_marker = cls is object or (scope.is_own_code(cls) and not hooks.has_hooks(cls))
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
                when = watches.ALIAS if is_container else watches.COMPARE
                yield Slot(finding, when, (module,), ((graph.ATTRIBUTE, name),))


def _arrays(survey: Survey) -> list[Any]:
    groups = (group for _, group in survey.groups.values() if buffers.is_array(group[0]))
    return [array for group in groups for array in group[:_MOST_LOOKED_AT]]


def memory(survey: Survey) -> Iterator[tuple[Any, Finding]]:
    """Yield the arrays for which a worker's write would end up elsewhere."""
    arrays = _arrays(survey)

    def watch(array: Any, what: str, cure: str, *values: str) -> tuple[Any, Finding]:
        path = survey.path_of(array)
        message = f"Worker code writes to {path}, {what}."
        return array, Finding(_CODE, NOWHERE, path, message, Rewrite(cure), (values[0], values[1]))

    shared = (one for one in arrays if not buffers.is_tensor(one) and buffers.is_shared(one))
    for array in itertools.islice(shared, _MOST_WATCHED):
        cure = "Send the file's path, the RawArray or the SharedMemory, and make the array there."
        yield watch(
            array,
            "whose memory is shared, but pickle copies it",
            cure,
            "the parent sees the write",
            "the write is lost",
        )
    private = (one for one in arrays if buffers.is_tensor(one) and not buffers.is_shared(one))
    for array in itertools.islice(private, _MOST_WATCHED):
        yield watch(
            array,
            "a tensor that torch moves to shared memory as it sends it",
            "Call clone() on it in the worker before the write.",
            "the write is private",
            "the parent and all workers see the write",
        )
    spans = sorted(((buffers.extent(one), one) for one in arrays), key=lambda pair: pair[0].start)
    pairs = (
        (one, other)
        for (first, one), (second, other) in itertools.pairwise(spans)
        if buffers.overlap(first, second) and buffers.are_copied_apart(one, other)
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
    tensors = (one for one in _arrays(survey) if buffers.is_tensor(one) and one.is_leaf)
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
                (outlines.show(value), outlines.ABSENT),
                subject=f"tensor.{name}",
            )
            slot = Slot(
                finding,
                watches.READ,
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

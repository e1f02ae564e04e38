"""Gives the parent its baseline at the first start, by comparing it with a real fresh import.

Two `fresh_import` processes, with different hash seeds, each describe the libraries. That takes as
long as a worker's imports, so the result is kept for later runs (`description_cache`). `matching`
fills the baseline from it. From then on, `recording` adds each further library as its import ends.
If no import hook sees such a library, as under `get_context()` alone, the comparison is made again.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
from collections.abc import Iterator
from typing import Any

from .. import _adapters, _state
from .._compat import interpreter, memory_usage, signals
from .._compat.layout import namespace_of
from .._inspect import ownership
from .._libraries import baseline, description, importing, matching, outlines, recording, storage
from .._libraries.description import Description
from .._libraries.import_replay import Import
from .._libraries.outlines import token
from .._messages import peers
from .._snapshot import capture, late_imports, reporting
from .._snapshot.program import Program
from . import bootstrap, description_cache
from .fresh_import import FreshImport, Request
from .start_messages import ProcessEnvironment

_LONGEST_WAIT = 300  # Seconds. An import may wait for something that the parent holds.
_ATTEMPTS = 3  # Another thread may import a library during each.
_OWN_MODULES = (baseline, description, outlines, recording, storage)  # They decide the format.
has_baseline = _state.Value(False)
_is_final = _state.Value(False)
_failure: _state.Value[reporting.Loss | None] = _state.Value(None)
_lock = _state.Lock()


@signals.deferred()
def fill_baseline() -> None:
    """Make sure that the baseline has every library as a fresh import leaves it."""
    peers.load_deferred.value(None)  # If we are a worker, load the rest of our own snapshot.
    _adapters.load()
    with _lock:
        for _ in range(_ATTEMPTS):
            if _is_final.value or (has_baseline.value and not _has_unseen_library()):
                break
            try:
                _compare()
            except Exception as error:
                baseline.CLEARED.fire()
                _follow()
                _failure.value = reporting.Loss.of_comparison(error)
            memory_usage.return_free_memory()  # With torch, the comparison has freed 30 MB.
    if _failure.value is not None:  # At each start, so that the filter "error" stops them all.
        reporting.warn_of_losses([_failure.value])


def keep_baseline(*, is_fresh: bool) -> None:
    """Fill the baseline once and for all, for `check`. `is_fresh`: the program has not yet run."""
    if is_fresh:
        _follow()
    else:
        fill_baseline()
    _is_final.value = True


def _has_unseen_library() -> bool:
    """Whether the program may have changed a library before that was added to the baseline."""
    new = recording.loaded_modules(recording.examined)
    return bool(_libraries_among(recording.recorded_as_is() | new))


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Surround the rest of a start. The standard modules that it imports need no comparison."""
    before = sys.modules.copy()
    yield
    own = [name for name in importing.modules_not_in(before) if not _is_installed(name)]
    if own:
        with signals.deferred(), capture.reading_program():
            recording.catch_up()
            recording.as_is.difference_update(own)


def _is_installed(module: str) -> bool:
    return ownership.package_of(module) not in ("", "spawnsafe")


def _libraries_among(modules: dict[str, Any]) -> dict[str, Any]:
    """Return those that an import can make again."""
    return {
        name: module
        for name, module in modules.items()
        if importing.has_own_spec(name, module)
        and not (ownership.is_process_local(name) or ownership.is_user_module(name))
        and not _is_lazy(module)
    }


def _stubs_among(modules: dict[str, Any], fresh: Description) -> set[str]:
    """Return those that the program has made by hand, to stand in for what a library needs.

    A compiled library's own submodules have no spec either, but a fresh import has those.
    """
    made = {
        name
        for name, module in modules.items()
        if name not in fresh.entries
        and namespace_of(module).get("__name__") == name
        and namespace_of(module).get("__spec__") is None
    }
    return made and made & Program().strings


def _is_lazy(module: object) -> bool:
    """Whether `LazyLoader` has made a module, and has not yet run it."""
    return type(module).__module__ == "importlib.util"


def _compare() -> None:
    with capture.reading_program():
        modules = {k: v for k, v in recording.loaded_modules().items() if not _is_lazy(v)}
        unseen = {k: v for k, v in modules.items() if not importing.is_noted(k)}
        ownership.carry_django_modules(unseen)
        libraries = _libraries_among(modules)
        repeated = late_imports.all_imports(Program())
    known = {name for entry in repeated for name in (entry.name, *entry.brought)}
    files = {name: namespace_of(module).get("__file__") for name, module in libraries.items()}
    others = [Import(name, [], file) for name, file in files.items() if name not in known]
    request = Request(ProcessEnvironment.current(), ownership.mark_packages(), repeated, others)
    fresh = _description_for(request, files)
    with capture.reading_program(), baseline.lock, interpreter.no_warnings():
        ownership.carried_by_value.update(_stubs_among(unseen, fresh))
        matching.fill_baseline(fresh, modules)
        _failure.value = None
        _follow()
        # Another thread may have imported a library meanwhile.
        recording.as_is.update(filter(_is_installed, sys.modules.keys() - modules.keys()))


def _follow() -> None:
    """Record the remaining modules as they are, and later ones as their imports end."""
    recording.begin()
    recording.catch_up()
    recording.as_is.clear()
    has_baseline.value = True


def _description_for(request: Request, files: dict[str, str | None]) -> Description:
    """`files` has those of the libraries, by module.

    A description serves any program with the same third-party modules, if it has the others too.
    """
    installed = [file for name, file in files.items() if _is_installed(name)]
    paths = sorted(filter(None, (sys.executable, *installed, *(m.__file__ for m in _OWN_MODULES))))
    stamps = token([(path, description_cache.file_stamp(path)) for path in paths])
    names = filter(_is_installed, (entry.name for entry in request.imports))
    order = list(dict.fromkeys(map(ownership.package_of, names)))
    terminals = list(map(os.isatty, range(3)))
    key = (sys.version, str(sys.flags), terminals, request.marks, stamps, order)
    now = request.process_environment.environment
    observed = (entry.environment for entry in request.imports if _is_installed(entry.name))
    environments = [*filter(None, observed), now]
    kept, modules = description_cache.load(key, environments)
    if kept is not None and modules >= files.keys():
        return kept
    request.others.extend(Import(name, []) for name in sorted(modules - files.keys()))
    (first, inputs), (second, _) = _import_twice(request)
    fresh = description.with_noise(Description(*first), Description(*second))
    modules |= files.keys()
    description_cache.save(key, environments, description_cache.Inputs(*inputs), fresh, modules)
    return fresh


def _import_twice(request: Request) -> list[Any]:
    if sys.platform == "win32":
        from .windows import helper_process
    else:
        from .posix import helper_process
    installation = bootstrap.Installation("spawn", has_children=True)
    with contextlib.ExitStack() as stack:
        seeds = (bootstrap.hash_seed.value, bootstrap.new_hash_seed())
        connections = [
            stack.enter_context(helper_process(installation, seed, FreshImport, each))
            for seed, each in zip(seeds, (request, request._replace(is_second=True)), strict=True)
        ]
        return list(map(_answer_from, connections))


def _answer_from(connection: Any) -> Any:
    if not connection.poll(_LONGEST_WAIT):
        raise ChildProcessError(f"the import has not finished in {_LONGEST_WAIT} seconds")
    try:
        answer = marshal.loads(connection.recv_bytes())
    except (OSError, EOFError):
        answer = "the process that makes the import has died"
    if type(answer) is str:
        raise ChildProcessError(answer)
    return answer

"""Replaces placeholders in a worker, by running the statements that `rerun_plan` has chosen.

`restore` calls this once the snapshot is loaded. The statements run in the module's real globals,
behind a `Barrier`, and `RerunReach` afterwards undoes what they did there. Only the wanted values
are kept, and each goes wherever its placeholder was held.
"""

from __future__ import annotations

import contextlib
import functools
import marshal
import os
import sys
import tempfile
from collections.abc import Collection, Iterator
from typing import Any

from .. import _adapters, _state
from .._compat import landlock, layout, mp, struct_access
from .._compat.layout import namespace_of
from .._inspect import graph, names
from .._inspect.ownership import is_user_object, package_of
from .._pickling import files, placeholder
from . import worker_options
from .headers import CALL, RemadeValue, Rerun, path_of_global
from .remade_values import Pickled, checksum_of, kind_of, progress_of
from .replacing import replace_everywhere
from .reporting import Loss
from .rerun_barrier import Barrier, Refused, changed_file_among
from .rerun_reach import RerunReach

_OTHER_CONTENTS = "It cannot be carried, and the new one holds other numbers than the parent's."
_EMPTIED = "A copy of it would lack what compiled code holds."
_OTHER_STATE = "The statement that made it was run again, and gave something else."


def run(rerun: Rerun, descriptors: Collection[int]) -> Iterator[Loss]:
    """Put a module's values in place, and yield what may differ. The `descriptors` are shared."""
    attempt = _Attempt(rerun, descriptors)
    if attempt.has_raised and rerun.wider_codes:
        wider = _Attempt(rerun._replace(codes=list(rerun.wider_codes)), descriptors)
        attempt = attempt if wider.failure else wider
    if rerun.setting is not None and (cause := attempt.failure or attempt.doubt):
        yield Loss.of_repeated_setting(rerun.setting, cause)
    for value, new in zip(rerun.values, attempt.new_parts, strict=True):
        name, old = value.route[0][1], _along(rerun.module, value.route)
        path = path_of_global(rerun.module, name)
        if len(old) < len(value.route):
            continue
        if type(value.checksum) is Pickled:
            if not attempt.failure and new and value.checksum.matches(new[-1]):
                _replace(value, old, new)
        elif not attempt.failure and _replace(value, old, new):
            doubt = attempt.doubt
            if value.checksum is not None:
                _adapters.load()
                doubt = None if checksum_of(new[-1]) == value.checksum else _OTHER_CONTENTS
            if doubt and (rerun.module, name) not in worker_options.overrides:
                yield Loss.of_remade(path, doubt)
        elif value.is_lazy:
            _unset(old[-2] if old[1:] else sys.modules[rerun.module], value.route)
        elif placeholder.is_placeholder(old[-1]):
            placeholder.add_cause(old[-1], attempt.failure or _OTHER_STATE)
        elif value.has_copy:
            yield Loss.of_remade(path, f"{_EMPTIED} {attempt.failure or _OTHER_STATE}")


class _Attempt:
    """One run of the statements. `new_parts` has the objects along each value's route after it."""

    def __init__(self, rerun: Rerun, descriptors: Collection[int]) -> None:
        self._codes = list(map(marshal.loads, rerun.codes))
        self._namespace = namespace_of(sys.modules[rerun.module])
        self._subject = "statement" if rerun.setting else "statement that made it"
        self.failure: str | None = None
        self.has_raised = False  # As opposed to having been refused.
        reach, began = RerunReach(self._codes), worker_options.began()
        changed = changed_file_among(reach.texts, began)
        self.doubt = changed and f"Making it may read {changed}, which has changed during this run."
        libraries = reach.libraries - {"spawnsafe"}
        is_compiled = any(package_of(name) or name in ("ctypes", "dbm") for name in libraries)
        with _scratch_folder() as scratch, files.writes_dropped(descriptors), reach.unchanged():
            execute = functools.partial(self._execute, Barrier(began, scratch))
            if not (changed and is_compiled):
                execute()
            elif landlock.is_available():
                landlock.call_confined(execute, scratch)
            else:
                self._refuse(f"let compiled code change {changed}")
            self.new_parts = [_along(rerun.module, value.route) for value in rerun.values]
            struct_access.ready_types_of([part for parts in self.new_parts for part in parts])
            _state.kept_alive.append(self._namespace.copy())  # The values may need other results.

    def _refuse(self, action: str) -> None:
        self.failure = f"The {self._subject} was not run again, as it would {action}."

    def _execute(self, barrier: Barrier) -> None:
        if self._namespace.get("__name__") == "__main__":  # No main guard lets its body run.
            self._namespace["__name__"] = "__mp_main__"
        try:
            with mp.importing_main(), placeholder.loading(), barrier.in_this_thread():
                for code in self._codes:
                    if code.co_name == CALL and barrier.has_connected():
                        line = next(line for _, _, line in code.co_lines() if line)
                        self.doubt = (
                            f"The call on line {line} is left out: a server would get it twice."
                        )
                    else:
                        exec(code, self._namespace)
        except (Exception, SystemExit, Refused) as error:
            self.failure = f"Running the {self._subject} raised {placeholder.error_summary(error)}"
        self.has_raised = self.failure is not None and barrier.refusal is None
        self.doubt = self.doubt or barrier.doubt
        if barrier.refusal is not None:
            self._refuse(barrier.refusal)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """Give `tempfile` a new folder for a block. It is removed afterwards, unless it is in use."""
    scratch = os.path.abspath(tempfile.mkdtemp(prefix="spawnsafe-"))
    before = tempfile.tempdir, sys.dont_write_bytecode
    tempfile.tempdir, sys.dont_write_bytecode = scratch, True
    try:
        yield scratch
    finally:
        tempfile.tempdir, sys.dont_write_bytecode = before
        with contextlib.suppress(OSError):
            os.rmdir(scratch)


def _replace(value: RemadeValue, old: list[Any], new: list[Any]) -> bool:
    """Put a remade value in place, given the objects on its route before the rerun and after."""
    if len(new) < len(old):  # As when a new connection pool is empty: replace the whole pool.
        index = next((i for i, part in enumerate(old[: len(new)]) if _is_of_library(part)), None)
        if index is None or type(new[index]) is not type(old[index]) or new[index] is old[index]:
            return False
    else:
        index, made = len(old) - 1, new[-1]
        is_alike = value.kind in (None, kind_of(made)) and not isinstance(
            made, placeholder.Placeholder
        )
        if made is old[index] or not is_alike or progress_of(made) != value.progress:
            return False
    placeholder.calls.pop(id(old[index]), None)  # It need not be loaded again.
    replace_everywhere([(old[index], new[index])])
    if index and issubclass(type(old[index - 1]), type):  # CPython caches lookups in classes.
        layout.set_class_attribute(old[index - 1], value.route[index][1], new[index])
    return True


def _is_of_library(obj: object) -> bool:
    return not is_user_object(obj) and names.name_of(type(obj))[0] not in ("builtins", "types")


def _along(module: str, route: graph.Route) -> list[Any]:
    """Return the objects on a route, as far as it goes."""
    parts = []
    with contextlib.suppress(LookupError):
        parts.append(namespace_of(sys.modules[module])[route[0][1]])
        for part in graph.along(parts[0], route[1:]):
            parts.append(part)
    return parts


def _unset(holder: Any, route: graph.Route) -> None:
    """Leave a value that worker code makes on demand as it was before its first use."""
    form, key = route[-1]
    code = getattr(type(holder).__init__, "__code__", None)
    with contextlib.suppress(LookupError, AttributeError, TypeError):
        if form != graph.ATTRIBUTE:
            del holder[key]
        elif not route[1:] or isinstance(holder, type) or (code and key in code.co_names):
            setattr(holder, key, None)
        else:  # The attribute is not there from the start, so code tests for it with `hasattr`.
            delattr(holder, key)

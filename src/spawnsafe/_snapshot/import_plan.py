"""Says which of the parent's imports a worker repeats at once, and which when something asks."""

from __future__ import annotations

import sys

from .._libraries import importing, repeating
from .._libraries.packages import SELDOM_NEEDED, package_of, recorded_late
from .._libraries.repeating import Import
from .._ownership import are_judged_libraries, is_user_module
from .program import Program


class ImportPlan:
    """`frameworks` are those to import late. Without `may_wait`, nothing is left for later."""

    def __init__(self, program: Program, frameworks: frozenset[str], *, may_wait: bool) -> None:
        self.now: list[Import] = []
        self.late: list[Import] = []
        self._frameworks = frameworks
        self._may_wait = may_wait
        named = set(program.libraries)
        for one in _all_imports(program):
            is_seldom = may_wait and one.name.startswith(SELDOM_NEEDED) and one.name not in named
            is_late = is_seldom or package_of(one.name) in frameworks
            (self.late if is_late else self.now).append(one)
        self._modules_now = {name for one in self.now for name in (one.name, *one.brought)}
        self._modules_late = {name for one in self.late for name in (one.name, *one.brought)}
        self._packages_now = {"", "spawnsafe", *map(package_of, self._modules_now)}
        self._packages_late = set(map(package_of, self._modules_late))

    def is_late(self, module: str) -> bool:
        """Whether a module's state can wait until a worker has imported the module."""
        package = package_of(module)
        if package in self._frameworks:
            return True
        if package not in self._packages_now:
            return self._may_wait
        is_seldom = module in self._modules_late and module.startswith(SELDOM_NEEDED)
        return is_seldom and module not in self._modules_now

    def is_programs(self, module: str) -> bool:
        """Whether a module is one that the program, and not just a tool, has imported."""
        package = package_of(module)
        return package in self._packages_now or package in self._packages_late


def _all_imports(program: Program) -> list[Import]:
    """Those that were seen are in their order. Any others came before them, or with them."""
    seen = {one.name: one for one in (*repeating.inherited, *importing.requested.values())}
    unseen = [Import(name, []) for name in program.libraries if name not in seen]
    earlier = [one for one in unseen if one.name in recorded_late]
    later = [one for one in unseen if one.name not in recorded_late]
    found = []
    for one in (*earlier, *seen.values(), *later):
        names = list(dict.fromkeys((one.name, *one.brought)))
        if not are_judged_libraries(names):
            names = list(filter(_is_library, names))
        if names:
            file = one.file if names[0] == one.name else None
            found.append(one._replace(name=names[0], brought=names[1:], file=file))
    return found


def _is_library(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or importing.imported.get(name, module) is not module:
        return False
    return not is_user_module(name)

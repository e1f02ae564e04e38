"""Finds, in the parent, the sets whose order worker code takes and a worker cannot be given.

`set_tables` keeps a set's order only if its members hash in a worker as they do here.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType

from .._compat import layout
from .._inspect import bytecode
from .._pickling.set_tables import SETS
from . import worker_options
from .headers import path_of_global
from .program import Program
from .pruning import Pruner
from .reporting import Loss

_ORDER_TAKERS = frozenset({"list", "tuple", "enumerate", "zip", "iter"})
_MOST_MEMBERS = 100  # That are looked at.


def losses(program: Program, pruner: Pruner) -> Iterator[Loss]:
    sets = program.values.of(SETS)
    causes = {id(each): cause for each in sets if len(each) > 1 and (cause := _why_reordered(each))}
    for module, namespace in program.globals.items() if causes else ():
        for name in [name for name, value in namespace.items() if id(value) in causes]:
            is_taken = name in program.found_in_code(_put_in_order)
            is_taken = is_taken and any(name in _put_in_order(code) for code in pruner.likely.code)
            if is_taken and (module, name) not in worker_options.overrides:
                path = path_of_global(module, name)
                remedy = f"Make it a list. If any order will do, call spawnsafe.keep({path!r})."
                outcome = "is a set whose order in a worker is not the parent's."
                yield Loss(path, outcome, causes[id(namespace[name])], remedy)


def _why_reordered(members: Iterable[object]) -> str | None:
    some = list(itertools.islice(members, _MOST_MEMBERS))
    for part in itertools.chain(some, *(each for each in some if type(each) is tuple)):
        if layout.defining_class(type(part), "__hash__") is object and part is not None:
            return "Its members are hashed by their addresses."
        if type(part) in (str, bytes) and worker_options.has_other_hash_seed.value:
            return "Its strings hash differently there, unless `spawnsafe run` starts the program."
    return None


@functools.lru_cache(maxsize=1024)
def _put_in_order(code: CodeType) -> frozenset[str]:
    """Return the globals that some code passes to a function such as `list`, as in `list(jobs)`."""
    found = set()
    for member in bytecode.family(code):
        steps = () if _ORDER_TAKERS.isdisjoint(member.co_names) else dis.get_instructions(member)
        loads = (step.argval if step.opname == "LOAD_GLOBAL" else "" for step in steps)
        found |= {name for callee, name in itertools.pairwise(loads) if callee in _ORDER_TAKERS}
    return frozenset(found)

"""How a new interpreter comes to install spawnsafe, and with which start method and hash seed.

A worker unpickles an `Installation`. Any other Python beneath `spawnsafe run` is given variables
by `environment_under_run`, which make it import our `sitecustomize`.
"""

from __future__ import annotations

import os
import sys

from .. import _state
from .._compat.dependencies import PACKAGE_ROOT as PACKAGE_ROOT

# macOS has fork, but its system libraries do not survive one. Tests assign this to imitate macOS.
FORK_IS_SAFE = sys.platform not in ("win32", "darwin")
METHODS = ("spawn", "forkserver")  # Those that start a worker from a snapshot.
AVAILABLE_METHODS = METHODS[:1] if sys.platform == "win32" else (*METHODS, "fork")
METHOD_VARIABLE, SEED_VARIABLE = "SPAWNSAFE_START_METHOD", "SPAWNSAFE_CHOSE_SEED"
BEST = "best"  # In METHOD_VARIABLE for no method, since Windows removes an empty variable.
_STARTUP = os.path.join(PACKAGE_ROOT, "spawnsafe", "_cli", "startup")

# What `spawnsafe run` hands down to subprocesses: (start method, whether it chose the hash seed).
RunOptions = tuple[str | None, bool]
run_options: _state.Value[RunOptions | None] = _state.Value(None)
# The *tasks*: tools that the command has turned on, one to a line, such as "check:<folder>".
TASK_VARIABLE, CHECK, VERIFY, VERBOSE = "SPAWNSAFE_TASK", "check:", "verify:", "verbose"
task: _state.Value[str | None] = _state.Value(None)
# Values of `Popen.how_started`, which those tools show.
STARTED_AHEAD, USED_AGAIN = "in a process that was started ahead", "in a process that is used again"


def join_tasks(*tasks: str | None) -> str | None:
    """Return several tasks as one value of `TASK_VARIABLE`."""
    return "\n".join(filter(None, tasks)) or None


def environment_under_run(
    environment: dict[str, str], method: str | None, new_task: str | None = None
) -> dict[str, str]:
    """Return an environment in which any Python installs spawnsafe as it starts."""
    added = {
        "PYTHONPATH": search_path_with_startup(environment.get("PYTHONPATH")),
        METHOD_VARIABLE: method or BEST,
    }
    if chosen := new_task or task.value:
        added[TASK_VARIABLE] = chosen
    if environment.get("PYTHONHASHSEED", "random") in ("random", ""):
        added["PYTHONHASHSEED"] = added[SEED_VARIABLE] = new_hash_seed()
    return {**environment, **added}


def search_path_with_startup(given: str | None) -> str:
    """Put our `sitecustomize` first on a PYTHONPATH, with no empty entry: that would mean '.'."""
    return _STARTUP + os.pathsep + given if given else _STARTUP


def new_hash_seed() -> str:
    """Return a random PYTHONHASHSEED. It has 32 bits, and 0 would turn randomisation off."""
    return str(1 + int.from_bytes(os.urandom(4), "big") % (2**32 - 1))


def _initial_hash_seed() -> str:
    """Return this interpreter's PYTHONHASHSEED or, if it had none, a new one for all workers."""
    if not sys.flags.hash_randomization:
        return "0"
    given = os.environ.get("PYTHONHASHSEED", "")
    return given if given.isdigit() and int(given) else new_hash_seed()


# Read at import: a "seed everything" helper sets the variable too late to affect this interpreter.
hash_seed = _state.Value(_initial_hash_seed())


def default_method() -> str:
    """Return the best way to start a worker without forking the program."""
    return "forkserver" if FORK_IS_SAFE else "spawn"


def takes_snapshots(method: str | None) -> bool:
    """Whether any worker may start from a snapshot, once spawnsafe is installed with `method`."""
    if method is None:
        return not FORK_IS_SAFE or sys.version_info >= (3, 14)
    return method != "fork"


def check_method(method: object) -> None:
    """Raise ValueError unless `method` is None, or a start method of this platform."""
    if method is not None and method not in (*METHODS, "fork"):
        raise ValueError(
            f"unknown start method {method!r}: use 'spawn', 'forkserver' or 'fork',"
            " or give none for the platform's best"
        )
    if method is not None and method not in AVAILABLE_METHODS:
        raise ValueError(f"the start method {method!r} does not exist on Windows: use 'spawn'")


class Installation:
    """Installs spawnsafe in the process that unpickles it, even if we are not on its `sys.path`."""

    def __init__(self, method: str | None, *, has_children: bool) -> None:
        self.method = method
        self.has_children = has_children
        # Their repr goes into source text, so these must be literals of built-in types.
        self._arguments = (method, hash_seed.value, has_children, run_options.value)

    def __reduce__(self) -> tuple[object, ...]:
        source = (
            "import sys\n"
            f"sys.path.insert(0, {PACKAGE_ROOT!r})\n"  # It may have another release of ours.
            "import spawnsafe\n"
            "del sys.path[0]\n"
            "from spawnsafe._install import install_in_worker\n"
            f"install_in_worker(*{self._arguments!r})\n"
        )
        return exec, (source, {})


def worker_command(**handles: int) -> list[str]:
    """Return the command line of a new interpreter that runs `spawn_main`."""
    # Imported here, since the `spawnsafe` command needs the rest of this module and must be quick.
    from .._compat import frozen
    from .._compat.mp import PACKAGES, further_x_options, submodule

    command: list[str] = submodule(PACKAGES[0], "spawn").get_command_line(**handles)
    if frozen.IS_BUNDLE:
        return [*command, frozen.WORKER_MARK]
    executable, *arguments = command
    return [executable, *further_x_options(arguments), *arguments] if "-c" in arguments else command

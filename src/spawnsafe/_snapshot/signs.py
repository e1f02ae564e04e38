"""The signs by which a change in a library is judged: its place, its name and its kind."""

from __future__ import annotations

import functools
import re
import sys
from types import BuiltinFunctionType, FunctionType

from .._libraries import index
from .._libraries.frameworks import FRAMEWORKS
from .._libraries.places import Place
from .._ownership import module_name_of

# In these modules, only the user's patches count.
_LIVE = re.compile(
    r"(sys|os|posix|nt|_?thread(ing)?|concurrent|_?asyncio|_?importlib|_frozen\w+"
    r"|multiprocess(ing)?(?!\.managers$)"
    r"|logging|_?(py_)?warnings|_?weakref\w*|typing\w*|linecache|tempfile|mimetypes|signal|atexit|re"
    r"|encodings|subprocess|builtins|site|zipimport|ctypes|unittest|pkg_resources|sysconfig|inspect"
    r"|_?pytest|pluggy|IPython|ipykernel|debugpy|_?pydevd\w*|coverage|tqdm|dill|cloudpickle"
    r"|torch\.(cuda|xpu|mps|distributed|multiprocessing|library|_\w+|jit|fx|utils\.data\._utils)"
    r"|pandas\._config|matplotlib|sqlalchemy|django)(\..*)?"
)
SETTER = re.compile(
    r"(^|_)(set|register|add|enable|disable|use|config|(re)?configure|update|install|define|allow)"
    r"(_|$)|^(set|register|add|enable|disable)[A-Z]"
)
LATCH = re.compile(
    r"init|loaded|started|imported|patched|registered|installed|ready|running|warned|checked|built"
    r"|available|setup|configured|done|once|handle|pointer|addr|(^|_)(pid|fd|ptr|has|have)(_|$)",
    re.IGNORECASE,
)
BOOKKEEPING = frozenset(
    {"__warningregistry__", "__slotnames__", "__annotations__", "__annotations_cache__", "_"}
    | {"__abstractmethods__", "__annotate_func__", "__init_subclass__", "__spec__", "__cached__"}
)
STREAMS = frozenset({"stdin", "stdout", "stderr", "path", "argv", "modules", "meta_path"})


def is_machinery(place: Place) -> bool:
    """Whether a place holds the state of a running process, or has an adapter."""
    return bool(_LIVE.fullmatch(place.path[0]))


def is_singleton(place: Place, key: object, value: object) -> bool:
    """Whether a value is the one instance of its class, in a table of those."""
    return type(value) is key and not place.holds_attributes and not index.is_cache(place.path)


def is_users_code(value: object) -> bool:
    """Whether a value is a function, method or class of the user's."""
    if type(value) in (classmethod, staticmethod):
        value = value.__func__  # type: ignore[attr-defined]
    return index.is_definition(value) and index.is_users(value)


def is_ours(value: object) -> bool:
    """Whether a value is a wrapper by which spawnsafe measures this process."""
    home = value.__globals__.get("__name__") if type(value) is FunctionType else None
    return home == "spawnsafe._report.probes"


def is_stand_in(value: object) -> bool:
    """Whether a value is of a kind that programs patch into libraries."""
    return type(value) is functools.partial or module_name_of(type(value)) == "unittest.mock"


def patcher_of(place: Place, old: object, value: object) -> str | None:
    """Return the module of a third party whose function or class stands in for a library's own."""
    if type(value) is FunctionType:
        home = str(value.__globals__.get("__name__"))
    else:
        home = module_name_of(value) if issubclass(type(value), type) else ""  # type: ignore[arg-type]
    top = home.partition(".")[0]
    is_third = top not in (place.path[0].partition(".")[0], "spawnsafe", *FRAMEWORKS)
    is_third &= home in sys.modules and top not in sys.stdlib_module_names
    replaces_code = index.is_definition(old) or type(old) is BuiltinFunctionType
    return home if is_third and replaces_code and not _LIVE.fullmatch(home) else None

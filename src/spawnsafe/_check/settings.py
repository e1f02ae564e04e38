"""Lists settings that libraries keep behind calls, such as the locale, for `check` and `verify`."""

from __future__ import annotations

import signal
import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from .._compat import imports, interpreter, signals
from .._compat.interpreter import no_warnings
from .._inspect import graph
from .._libraries import paths
from . import user_code

RECURSION, FILTERS, LOGGING = "the recursion limit", "warnings.filters", "logging's setup"
SIGNALS = "the signal handlers"
NUMPY_STREAM, TORCH_STREAM = "numpy's global random state", "torch's global random state"
_NUMPY_SEEDERS = "seed seed_everything set_seed set_state"
TORCH_SEEDERS = "manual_seed seed_everything set_seed set_rng_state"
_FACTORIES = "tensor as_tensor zeros ones empty full rand randn linspace eye Linear Tensor"
_CSV = "reader writer DictReader DictWriter"


class Setting(NamedTuple):
    """`uses`, `setters` and `getters` are words, separated by spaces.

    A word counts if a worker's line has it, or if the worker calls the library's function so named.
    """

    name: str
    library: str
    read: Callable[[Any], object]  # It is given the library's module.
    uses: str  # Words by which a worker depends on the setting.
    setters: str  # Words by which code changes it.
    rewrite: str  # Code, in which {} stands for the value and "..." for the user's own statement.
    getters: str = ""  # The library's functions that count as a use if given a changed key.
    stored_in: str = ""  # The global that holds the setting, so as not to report it twice.
    expression: str = ""  # Reads in the parent what "{{value}}" in `rewrite` stands for.

    @property
    def is_stream(self) -> bool:
        """Whether it is the state of a global random generator."""
        return self.name in (NUMPY_STREAM, TORCH_STREAM)

    def is_loaded(self) -> bool:
        return imports.is_loaded(self.library)

    def value(self) -> object:
        """Return the value as plain data, or None if this release of the library lacks it."""
        try:
            with no_warnings():
                return self.read(sys.modules[self.library])
        except Exception:
            return None


def _filters(_module: object) -> object:
    def pattern(part: Any) -> str:
        return str(getattr(part, "pattern", part or ""))

    listed = interpreter.warning_filters()[1:]  # The first is `no_warnings`' own.
    named = (f for f in listed if isinstance(f[2], type) and not _is_ours(f[2]))
    return [(f[0], pattern(f[1]), f[2].__name__, pattern(f[3])) for f in named]


def _loggers(logging: Any) -> object:
    def describe(handler: Any) -> str:
        return f"{type(handler).__name__}({getattr(getattr(handler, 'stream', None), 'name', '')})"

    loggers = {"": logging.root, **logging.root.manager.loggerDict.copy()}
    return {
        name: (log.level, [describe(h) for h in log.handlers if "pytest" not in type(h).__module__])
        for name, log in sorted(loggers.items())
        if isinstance(log, logging.Logger) and (log.level or log.handlers)
    }


def _handlers(_module: object) -> object:
    """Leave out our own, and those of a module that an adapter denies, as torch's for SIGCHLD."""
    return {
        signal.Signals(number).name: (code.co_name, code.co_filename, code.co_firstlineno)
        for number, handler in signals.handlers().items()
        if (code := getattr(handler, "__code__", None))
        if handler.__module__ not in paths.denied and not _is_ours(handler)
    }


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("spawnsafe.")


def _output(system: Any) -> object:
    is_plain = system.stdout is system.__stdout__ or "_pytest" in system.modules
    return "the console" if is_plain else f"a {type(system.stdout).__name__}"


def _reducers(copyreg: Any) -> object:
    table = copyreg.dispatch_table.items()
    return sorted(cls.__name__ for cls, reduce in table if user_code.defines(reduce))


def _added_types(mimetypes: Any) -> object:
    """The table fills from the system's files on first use, so keep only keys the user wrote."""
    named = {word for s in user_code.sources() if "add_type" in s.words for word in s.words}
    return {key: kind for key, kind in mimetypes.types_map.items() if key in named}


def _numpy_stream(random: Any) -> object:
    state = random.get_state()
    return f"state {zlib.crc32(state[1].tobytes()):08x}, at {state[2]}"


def _torch_stream(torch: Any) -> object:
    state = zlib.crc32(bytes(torch.get_rng_state().tolist()))
    return f"seed {torch.initial_seed()}, state {state:08x}"


def _options(pandas: Any) -> object:
    config = pandas._config.config
    values = {key: config._get_root(key) for key in config._registered_options}
    values = {key: table[last] for key, (table, last) in values.items()}
    return {k: v if graph.is_plain(v) else f"<{type(v).__name__}>" for k, v in values.items()}


def _plot_settings(matplotlib: Any) -> object:
    original = dict(dict.items(matplotlib.rcParamsOrig))
    current = dict.items(matplotlib.rcParams)
    return {k: str(v) for k, v in current if k != "backend" and repr(v) != repr(original.get(k))}


# fmt: off
ALL = (
    Setting(RECURSION, "sys", lambda m: m.getrecursionlimit(), "", "setrecursionlimit",
            "sys.setrecursionlimit({})"),
    Setting("the limit on an int's digits", "sys", lambda m: m.get_int_max_str_digits(),
            "get_int_max_str_digits factorial", "set_int_max_str_digits",
            "sys.set_int_max_str_digits({})"),
    Setting("sys.stdout", "sys", _output, "print", "stdout redirect_stdout", "sys.stdout = ..."),
    Setting(FILTERS, "warnings", _filters, "", "simplefilter filterwarnings resetwarnings",
            "warnings.simplefilter(...)"),
    Setting(LOGGING, "logging", _loggers, "",
            "basicConfig dictConfig fileConfig addHandler setLevel", "logging.basicConfig(...)"),
    Setting(SIGNALS, "signal", _handlers, "", "signal", "signal.signal(...)"),
    Setting("decimal's context", "decimal",
            lambda m: (m.getcontext().prec, m.getcontext().rounding),
            "Decimal quantize", "getcontext setcontext localcontext",
            "decimal.setcontext(decimal.Context(*{}))"),
    Setting("the locale", "locale", lambda m: m.setlocale(m.LC_ALL),
            "strftime strptime format_string atof atoi currency strcoll strxfrm localeconv",
            "setlocale", "locale.setlocale(locale.LC_ALL, {})"),
    Setting("csv's dialects", "csv", lambda m: sorted(m.list_dialects()), _CSV, "register_dialect",
            "csv.register_dialect(...)"),
    Setting("csv's field limit", "csv", lambda m: m.field_size_limit(), "reader DictReader",
            "field_size_limit", "csv.field_size_limit({})"),
    Setting("sqlite3's adapters and converters", "sqlite3",
            lambda m: sorted([*(cls.__name__ for cls, _ in m.adapters), *m.converters]),
            "execute executemany", "register_adapter register_converter",
            "sqlite3.register_adapter(...)"),
    Setting("copyreg's reducers", "copyreg", _reducers, "copy deepcopy dump dumps", "copyreg",
            "copyreg.pickle(...)"),
    Setting("the table of mimetypes", "mimetypes", _added_types, "guess_type", "add_type",
            "mimetypes.add_type(...)"),
    Setting("the sockets' default timeout", "socket", lambda m: m.getdefaulttimeout(),
            "getdefaulttimeout create_connection urlopen", "setdefaulttimeout",
            "socket.setdefaulttimeout({})"),
    Setting("numpy's error handling", "numpy",
            lambda m: {kind: how for kind, how in m.geterr().items() if how in ("raise", "call")},
            "FloatingPointError geterr", "seterr errstate", "np.seterr(**{})"),
    Setting("numpy's print options", "numpy",
            lambda m: {k: v for k, v in m.get_printoptions().items() if type(v) in (int, bool)},
            "array2string get_printoptions", "set_printoptions printoptions",
            "np.set_printoptions(**{})"),
    Setting(NUMPY_STREAM, "numpy.random", _numpy_stream, "", _NUMPY_SEEDERS,
            "np.random.set_state({{value}})", expression="np.random.get_state()"),
    Setting(TORCH_STREAM, "torch", _torch_stream, "", TORCH_SEEDERS,
            "torch.set_rng_state(torch.ByteTensor({{value}}))",
            expression="torch.get_rng_state().tolist()"),
    Setting("torch's default dtype", "torch", lambda m: m.get_default_dtype(),
            f"get_default_dtype {_FACTORIES}", "set_default_dtype", "torch.set_default_dtype({})"),
    Setting("torch's default device", "torch", lambda m: str(m.get_default_device()),
            f"get_default_device {_FACTORIES}", "set_default_device",
            "torch.set_default_device({})"),
    Setting("torch's grad mode", "torch", lambda m: m.is_grad_enabled(),
            "is_grad_enabled requires_grad grad_fn backward",
            "no_grad enable_grad set_grad_enabled", "torch.set_grad_enabled({})"),
    Setting("torch's choice of deterministic algorithms", "torch",
            lambda m: m.are_deterministic_algorithms_enabled(),
            "are_deterministic_algorithms_enabled", "use_deterministic_algorithms",
            "torch.use_deterministic_algorithms({})"),
    Setting("matplotlib.rcParams", "matplotlib", _plot_settings, "", "rc rc_context use",
            "matplotlib.rcParams.update({})", "__getitem__"),
    Setting("pandas' options", "pandas", _options, "", "set_option option_context",
            "pd.set_option(...)", "get_option _get_option", "pandas._config.config._global_config"),
)
# fmt: on

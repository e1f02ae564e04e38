"""What the standard library keeps about the running process, and which so stays behind."""

from __future__ import annotations

import os

from .._libraries.denials import deny

deny(
    "The interpreter keeps these for itself, and makes them again on demand.",
    "*",
    *("__warningregistry__", "__slotnames__", "_abc_impl", "__annotations_cache__"),
    *("__spec__", "__loader__", "__builtins__", "__cached__"),
)
deny(
    "The launcher gives a worker the parent's.",
    "sys",
    *("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__"),
    *("path", "argv", "orig_argv", "modules", "dont_write_bytecode"),
)
deny(
    "They describe the parent's prompt, or what it is doing just now.",
    "sys",
    *("last_exc", "last_type", "last_value", "last_traceback", "ps1", "ps2", "ps3"),
    *("__interactivehook__", "_baserepl"),
)
deny("Their adapter carries them.", "warnings", "filters", "onceregistry", "_onceregistry")
deny("Their adapter carries them.", "_warnings")
deny("Their adapter carries them.", "_py_warnings", "filters", "onceregistry", "_filters_version")
deny("A list that records warnings is read by the parent alone.", "warnings", "_showwarnmsg_impl")
deny("The launcher gives a worker the parent's.", os.name, "environ")
deny("It sets a worker up by itself.", "site")
deny("Its adapter carries the one that can change.", "sys", "flags")
deny("Fork seeds it anew.", "random", "_inst")
deny("Fork seeds it anew.", "tempfile", "_name_sequence")
deny("They belong to the parent's clock.", "uuid", "_last_timestamp")
deny("They are the parent's children.", "subprocess", "_active")
deny("A forked worker runs no finaliser at its exit.", "weakref", "finalize")
deny(
    "They describe the parent's threads, which do not continue in a worker.",
    "threading",
    *("_active", "_limbo", "_dangling", "_main_thread", "_shutdown_locks", "_threading_atexits"),
    *("_SHUTTING_DOWN", "_counter", "_thread_local_info", "_shutdown"),
)
deny(
    "They describe the parent's threads and workers.",
    "concurrent.futures",
    *("thread._threads_queues", "thread.ThreadPoolExecutor._counter", "process._threads_wakeups"),
    *("process._system_limits_checked", "process._system_limited"),
)
deny(
    "They describe the parent's event loop.",
    "asyncio",
    *("tasks", "events._running_loop", "events.BaseDefaultEventLoopPolicy._local"),
    *("events._BaseDefaultEventLoopPolicy._local",),
)
deny("They describe the parent's event loop.", "_asyncio")
for _package in ("multiprocessing", "multiprocess"):
    deny(
        "The launcher sets a worker's up, as multiprocessing does after a fork.",
        _package,
        *("process", "util", "context", "spawn", "heap", "connection", "forkserver"),
        *("resource_tracker", "resource_sharer", "synchronize", "queues", "pool.job_counter"),
        *("sharedctypes", "popen_fork", "popen_spawn_posix", "popen_spawn_win32"),
        *("managers.BaseProxy._address_to_local", "managers.MakeProxyType"),
        *("reduction.ForkingPickler.dumps", "reduction.ForkingPickler.reducer_override"),
    )
    deny("The launcher sets a worker's up.", f"{_package}.dummy")
for _module in (
    "_frozen_importlib",
    "_frozen_importlib_external",
    "importlib._bootstrap",
    "zipimport",
):
    deny("They describe the parent's imports.", _module)

_REFILLED = "It is a cache, which a worker fills again with equal values."
deny(_REFILLED, "sys", "path_importer_cache", "_cached_windows_version")
deny(_REFILLED, "linecache")
deny(_REFILLED, "re", "_cache", "_cache2", "_compile_repl", "_compile_template")
deny(
    _REFILLED,
    "typing",
    "_caches",
    "_overload_registry",
    "_cleanups",
    "Generic.__class_getitem__",
    "_generic_class_getitem",
)
for _class in (
    "_TupleType",
    "_SpecialGenericAlias",
    "_SpecialForm",
    "_GenericAlias",
    "_LiteralSpecialForm",
    "_CallableType",
    "Annotated",
):
    deny(_REFILLED, f"typing.{_class}", "__getitem__", "__getitem_inner__", "__class_getitem__")
deny(_REFILLED, "encodings", "_cache")
deny(
    _REFILLED,
    "inspect",
    "modulesbyfile",
    "_filesbymodname",
    "_shadowed_dict_from_weakref_mro_tuple",
)
deny(_REFILLED, "_strptime")
deny(_REFILLED, "fnmatch")
deny(_REFILLED, "sysconfig", "_CONFIG_VARS", "_CONFIG_VARS_INITIALIZED")
deny(_REFILLED, "importlib.metadata")
deny(_REFILLED, "ctypes", "_c_functype_cache", "_win_functype_cache", "_pointer_type_cache")
deny(_REFILLED, "ctypes", "pythonapi", "cdll", "pydll", "windll", "oledll")
deny(_REFILLED, "_ctypes")
deny(_REFILLED, "unittest", "signals._results", "util")

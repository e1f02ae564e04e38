"""Makes Linux look like macOS: no memfd, no /proc, spawn by default, and no forking at all."""

import multiprocessing.context
import os
import sys

from spawnsafe._compat import memory_maps
from spawnsafe._launch import bootstrap


def refuse(event, arguments):
    if event == "os.fork":
        raise RuntimeError("something forked")
    if event in ("open", "os.listdir") and str(arguments[0]).startswith("/proc"):
        raise FileNotFoundError(arguments[0])


def no_memfd(*_arguments):
    raise OSError("there is no such call")


sys.addaudithook(refuse)
os.memfd_create = no_memfd
bootstrap.FORK_IS_SAFE = False
memory_maps.MMAP_SYNCS_FILE = True
default = multiprocessing.context._default_context
default._default_context = multiprocessing.context._concrete_contexts["spawn"]

"""With an argument, the snapshot has neither changes to libraries nor their settings."""

import multiprocessing
import sys

from spawnsafe import _adapters
from spawnsafe._snapshot import library_changes

if __name__ == "__main__":
    if sys.argv[1:]:
        library_changes.changed_globals = list
        _adapters.capture = lambda _: []
    exec("import codecs, gc, logging, threading, time\n" + """CHANGE""", {})
    worker = multiprocessing.Process(target=int)
    worker.start()
    worker.join()

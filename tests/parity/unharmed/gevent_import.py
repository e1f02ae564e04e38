# needs: gevent, six
"""After gevent has patched the standard library, a program can still import a library."""

from gevent import monkey

monkey.patch_all()

import multiprocessing  # noqa: E402,F401  (what switches an enabled environment on)
import six  # noqa: E402

print("imported", six.__name__)

import importlib._bootstrap, multiprocessing as mp, multiprocessing.spawn, os, sys
from multiprocessing import context, reduction
if sys.platform != "win32":
    import multiprocessing.popen_fork

def state():
    owners = [m for n, m in sorted(sys.modules.items()) if n in NAMES]
    owners += [v for m in owners for v in vars(m).values() if isinstance(v, type)]
    tables = [vars(owner) for owner in [*owners, context._default_context]]
    tables += [context._concrete_contexts, reduction.ForkingPickler._extra_reducers]
    return [dict(table) for table in tables], list(sys.meta_path), mp.get_all_start_methods()

import multiprocessing.pool, multiprocessing.queues, multiprocessing.synchronize
NAMES = {"os", "importlib._bootstrap", *(n for n in sys.modules if "multiprocessing." in n)}
before = state()
import spawnsafe

import os, sys, spawnsafe
from concurrent.futures import ProcessPoolExecutor
options = {"max_tasks_per_child": 1} if sys.version_info >= (3, 11) else {}
with ProcessPoolExecutor(1, spawnsafe.get_context(__METHOD__), **options) as executor:
    pids = {executor.submit(lambda: os.getpid()).result() for _ in range(3)}
print(len(pids) == (3 if options else 1))

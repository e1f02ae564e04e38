import gc, os, psutil, resource
from concurrent.futures import ProcessPoolExecutor
data = bytes(100_000)
def use_pool():
    with context.Pool(2) as pool:
        return pool.apply(lambda: len(data))
def use_executor():
    with ProcessPoolExecutor(2, context) as executor:
        return executor.submit(lambda: len(data)).result()
use_pool(), use_executor()
usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
for use in (use_pool, use_executor):
    seen = set()
    for spare in range(1, 40, 2):
        gc.collect()
        limit = psutil.Process().num_fds() + spare
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
        try:
            seen.add(str(use()))
            break
        except Exception as error:
            seen.add("few" if "open files" in str(error) else repr(error))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))
    print(sorted(seen))
for child in context.active_children():  # One may still be starting, only to find its queue closed.
    child.join(60)
print(context.active_children())

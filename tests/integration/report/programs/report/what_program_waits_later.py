import concurrent.futures, multiprocessing, time
with multiprocessing.Pool(1) as pool:
    pool.apply(int)
    pool.apply_async(time.sleep, [200])
    time.sleep(0.1)
concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 0.1).result()
from spawnsafe._report import session
(site,) = session._current.value.recorder.sites.values()
assert site.pools[0].last_result < time.perf_counter_ns() - 100_000_000

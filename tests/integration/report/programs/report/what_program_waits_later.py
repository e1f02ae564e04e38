import concurrent.futures, multiprocessing, time
with multiprocessing.Pool(1) as pool:
    pool.apply(int)
    pool.apply_async(time.sleep, [200])
    time.sleep(0.1)
concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 0.1).result()
from spawnsafe._report import session
(tally,) = session._current.probes.tallies.values()
assert tally.teams[0].taken < time.perf_counter_ns() - 100_000_000

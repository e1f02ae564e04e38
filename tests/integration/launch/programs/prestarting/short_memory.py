from spawnsafe._compat import memory_usage
def one():
    time.sleep(0.2)
    with multiprocessing.Pool(1) as pool:
        pool.apply(pid)
    return len(waiting())
print(0 < memory_usage.available_bytes() < 1 << 50, one(), one())
memory_usage.available_bytes = lambda: 100 << 20
print(until(lambda: not waiting()), one())

import signal
from concurrent.futures import ProcessPoolExecutor
def work():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)
with ProcessPoolExecutor(1, context) as executor:
    futures = [executor.submit(work), executor.submit(abs, -1)]
print(repr(futures[0].exception()), futures[1].result())

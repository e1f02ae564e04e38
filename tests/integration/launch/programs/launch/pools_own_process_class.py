import itertools, multiprocessing as mp, multiprocessing.pool
numbers = itertools.count()
class Numbered(mp.Process):
    def __init__(self, _context, **options):
        super().__init__(**options)
        self.device = kind(next(numbers))
class Pool(mp.pool.Pool):
    Process = Numbered
def report(queue):
    queue.put(mp.current_process().device)
for kind in (int, lambda number: [number]):
    queue = mp.SimpleQueue()
    with Pool(2, report, (queue,)):
        print(sorted(queue.get() for _ in range(2)))

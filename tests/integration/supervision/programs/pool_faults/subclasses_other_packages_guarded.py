import multiprocess, multiprocessing.pool
class Parental(context.Process):
    daemon = property(lambda self: False, lambda self, value: None)
class Nested(multiprocessing.pool.Pool):
    def Process(self, _context, *args, **kwargs):
        return Parental(*args, **kwargs)

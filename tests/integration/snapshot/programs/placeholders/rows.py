import multiprocessing as mp, sys
class Source:
    def __init__(self):
        self.rows = (n for n in range(3))
        next(self.rows)
def start(target, *args):
    process = mp.Process(target=target, args=args)
    process.start()
    process.join()
    sys.exit(process.exitcode)

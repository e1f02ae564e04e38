import multiprocessing as mp, os
from concurrent.futures import ProcessPoolExecutor
PARENT = os.getpid()
class Key:
    def __hash__(self):
        if os.getpid() != PARENT:
            raise ValueError("only at home")
        return 1
table = {Key(): 1}
def work(_):
    return len(table)

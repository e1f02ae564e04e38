import multiprocessing as mp
from concurrent.futures import ThreadPoolExecutor
def start(number):
    ours, theirs = mp.Pipe()
    process = mp.Process(target=lambda: theirs.send(number))
    process.start()
    process.join()
    return ours.recv(), process.exitcode
print(list(ThreadPoolExecutor(4).map(start, range(8))) == [(n, 0) for n in range(8)])

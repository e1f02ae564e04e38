import mmap
import multiprocessing
import os

if __name__ == "__main__":
    board = mmap.mmap(-1, 1)
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    process = multiprocessing.Process(target=lambda: board[0])
    process.start()
    process.join()

import multiprocessing as mp, os, signal, sys, time

sys.path.insert(0, "site-packages")
import shutdown


def terminated(should_stop=lambda: False):
    def work():
        is_running.set()
        while not should_stop():
            time.sleep(0.01)

    is_running = mp.Event()
    process = mp.Process(target=work)
    process.start()
    is_running.wait()
    process.terminate()
    process.join()
    return process.exitcode



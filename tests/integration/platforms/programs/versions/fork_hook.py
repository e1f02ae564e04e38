import multiprocessing
import os
import signal

import spawnsafe

seen = []
os.register_at_fork(after_in_child=lambda: seen.append("hook"))
spawnsafe.register_setup(lambda: seen.append("setup"))
signal.signal(signal.SIGTERM, print)
worker = multiprocessing.Process(target=lambda: print(seen, signal.pthread_sigmask(signal.SIG_BLOCK, ())))
worker.start()
worker.join()

import multiprocessing as mp
queue = mp.Queue()
process = mp.get_context("fork").Process(target=lambda: queue.put(lambda: 4))
process.start()
print(queue.get()())

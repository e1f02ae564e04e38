def job(results):
    results.put((pid(), ROUND))
results, pids = multiprocessing.SimpleQueue(), set()
for ROUND in range(4):
    time.sleep(0.2)
    ahead = waiting()
    worker = multiprocessing.Process(target=job, args=(results,))
    worker.start()
    worker.join()
    own, seen = results.get()
    print(own in ahead, own == worker.pid and own not in pids, seen, worker.exitcode)
    pids.add(own)

pool = context.Pool(2)
for first in (0, 2):
    workers = list(map(psutil.Process, pool.map(meet, [first, first + 1], 1)))
    time.sleep(0.1)
    for worker in workers:
        worker.kill()
__ENDING__
pool.join()
print("ended")

from spawnsafe._launch import idle_workers
idle_workers._SHORTEST_LIMIT = 0.2
for pause in (0, 2.5):
    time.sleep(pause)
    with multiprocessing.Pool(1) as pool:
        pool.apply(pid)
ahead = waiting()
time.sleep(2.5)
print(len(ahead), waiting() == ahead)

for pool in (context.Pool(1, second_time), context.Pool(2, only_one)):
    print(sum(pool.map(abs, range(5))), len(pool.map(time.sleep, [0.3] * 3)))
    pool.close()
    pool.join()

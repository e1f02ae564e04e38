with context.Pool(1) as pool:
    for name, task in (("_recv", (len, [bytes(10**6)])), ("_send", (bytes, [10**6]))):
        pool.apply(die_halfway, [name])
        lost = pool.apply_async(*task)
        rest = [pool.apply_async(len, [bytes(n * 5000)]) for n in range(1, 20)]
        print(outcome(lost.get), sum(each.get() for each in rest))
with ProcessPoolExecutor(1, context) as executor:
    executor.submit(die_halfway, "_send").result()
    print(outcome(executor.submit(bytes, 10**6).result))

for make in (Nested, multiprocess.Pool):
    with make(1) as pool:
        print(outcome(pool.apply, os._exit, [1])[:15], pool.apply(abs, [-1]))

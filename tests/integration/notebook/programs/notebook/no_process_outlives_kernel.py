pool, executor, manager = context.Pool(1), ProcessPoolExecutor(1), context.Manager()
pool.apply_async(slow, (0,)), executor.submit(slow, 0)
context.Process(target=slow, args=(0,)).start()
mp.get_context("spawn").Process(target=slow, args=(0,)).start()

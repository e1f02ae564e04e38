with context.Pool(4, survive) as pool:
    workers = multiprocessing.active_children()
    for worker in workers:
        wait_for(str(worker.pid))
    pool.apply_async(work)
    wait_for("working")
print([worker.is_alive() for worker in workers])

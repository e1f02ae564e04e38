__HEAD__
if __name__ == "__main__":
    pool, executor = context.Pool(2), ProcessPoolExecutor(2, context)
    pool.apply_async(__BUSY__)
    executor.submit(sleep)
    context.Process(target=sleep, daemon=True).start()
    manager = context.Manager()
    plain = context.Process(target=survive)
    plain.start()
    with open("plain", "w") as file:
        file.write(str(plain.pid))
    sleep()

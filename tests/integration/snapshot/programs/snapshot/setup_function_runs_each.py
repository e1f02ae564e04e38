import spawnsafe
@spawnsafe.register_setup
def connect():
    global database
    database = "connected"
def work():
    return database
with context.Pool(1) as pool:
    print(pool.apply(work), "database" in globals())
process = context.Process(target=lambda: print(work()))
process.start()
process.join()

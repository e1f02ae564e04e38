from concurrent.futures import ProcessPoolExecutor
def state(_):
    return pid(), ROUND, os.environ["ROUND"], os.path.basename(os.getcwd()) == "later"
def pool():
    with multiprocessing.Pool(2) as workers:
        return workers.apply(state, [0])
def executor():
    with ProcessPoolExecutor(1) as workers:
        return workers.submit(state, 0).result()
for ROUND in range(4):
    time.sleep(0.2)
    os.environ["ROUND"] = str(ROUND)
    if ROUND == 3:
        os.mkdir("later")
        os.chdir("later")
    ahead = waiting()
    worker, *seen = __KIND__()
    print(len(ahead), worker in ahead, *seen)

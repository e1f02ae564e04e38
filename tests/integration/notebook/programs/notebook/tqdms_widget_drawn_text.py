from tqdm.notebook import tqdm
shared = tqdm(total=5, desc="shared", mininterval=0)
def work():
    shared.update()
    return sum(tqdm(range(3), desc="own"))
with context.Pool(1) as pool:
    print(pool.apply(work))

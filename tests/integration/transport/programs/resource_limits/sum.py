import numpy as np
data = np.ones(3_000_000)
with context.Pool(2) as pool:
    print(pool.map(lambda n: int(data.sum()) + n, [0, 1]))

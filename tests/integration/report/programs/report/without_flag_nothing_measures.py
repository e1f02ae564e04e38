import multiprocessing, sys
import numpy as np
embeddings = np.zeros(510_000_000, np.uint8)
def look_up(at):
    return int(embeddings[at])
for _ in range(2):
    with multiprocessing.Pool(1) as pool:
        pool.apply(look_up, [1])
print([name for name in sys.modules if "_report" in name or name in ("rich", "psutil")])

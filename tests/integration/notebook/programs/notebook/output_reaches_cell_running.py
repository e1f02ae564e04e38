import logging
from tqdm import tqdm
logging.basicConfig(level="INFO", format="%(message)s")
def talk(n):
    print("caf\xe9 \u6570", n, end="; ")
    for _ in tqdm(range(3), desc=f"bar{n}"):
        pass
    os.write(2, b"from C\n")
    logging.warning("logged")
pool = context.Pool(1)

"""Values loaded from a stream into the environment reach a worker."""
# needs: dotenv

import io
import multiprocessing
import os

from dotenv import load_dotenv

DEFAULTS = "SHOP_BUCKET=media\nSHOP_PREFIX=${SHOP_BUCKET}/uploads\n"
load_dotenv(stream=io.StringIO(DEFAULTS))


def location(name):
    return f"{os.environ['SHOP_PREFIX']}/{name}"


def main():
    print(location("logo.png"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(location, ["banner.png"]))


if __name__ == "__main__":
    main()

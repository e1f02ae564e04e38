"""An extra signing algorithm is registered for tokens."""
# needs: jwt

import hashlib
import multiprocessing

import jwt
from jwt.algorithms import HMACAlgorithm

KEY = "an example key that is long enough for the hash"


def issue(user):
    token = jwt.encode({"sub": user}, KEY, algorithm="HS3-256")
    return token, jwt.decode(token, KEY, algorithms=["HS3-256"])


jwt.register_algorithm("HS3-256", HMACAlgorithm(hashlib.sha3_256))


def main():
    print(issue("ada"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(issue, ("grace",)))


if __name__ == "__main__":
    main()

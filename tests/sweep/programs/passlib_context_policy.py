"""A module-level hashing policy decides which hashes need an update."""
# needs: passlib

from concurrent.futures import ProcessPoolExecutor

from passlib.context import CryptContext
from passlib.hash import sha256_crypt

context = CryptContext(
    schemes=["pbkdf2_sha256", "sha256_crypt"], deprecated="auto", pbkdf2_sha256__default_rounds=1200
)


def login(password, stored):
    valid, replacement = context.verify_and_update(password, stored)
    return valid, replacement and replacement.split("$")[1:3]


def main():
    stored = sha256_crypt.using(rounds=1000).hash("example")
    print(login("wrong", stored))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(login, "example", stored).result())


if __name__ == "__main__":
    main()

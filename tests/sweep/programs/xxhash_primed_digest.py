"""A seeded hasher primed with a header is copied for each record in a worker."""
# needs: xxhash

from concurrent.futures import ProcessPoolExecutor

import xxhash

hasher = xxhash.xxh64()


def checksum(record):
    running = hasher.copy()
    running.update(record)
    return running.hexdigest()


def main():
    global hasher
    hasher = xxhash.xxh64(seed=2024)
    hasher.update(b"ledger-v3\n")
    records = [b"rent,900", b"power,61"]
    with ProcessPoolExecutor(1) as executor:
        for record, digest in zip(records, executor.map(checksum, records), strict=True):
            print(digest, digest == checksum(record))


if __name__ == "__main__":
    main()

"""Files written to the memory filesystem are read by a worker."""
# needs: fsspec

from concurrent.futures import ProcessPoolExecutor

import fsspec


def read_all(pattern):
    with fsspec.open_files(pattern, "rt", compression="infer") as files:
        return [file.read() for file in files]


def main():
    for name in ["north", "south"]:
        with fsspec.open(f"memory://sales/{name}.gz", "wt", compression="gzip") as file:
            file.write(f"{name},12")
    print(fsspec.filesystem("memory").ls("/sales", detail=False))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(read_all, "memory://sales/*.gz").result())


if __name__ == "__main__":
    main()

"""The global strategy makes checked functions inspect every item."""
# needs: typeguard

import multiprocessing

import typeguard

typeguard.config.collection_check_strategy = typeguard.CollectionCheckStrategy.ALL_ITEMS


@typeguard.typechecked
def size(values: list[int]) -> int:
    return len(values)


def check(values):
    try:
        return size(values)
    except typeguard.TypeCheckError as error:
        return str(error)


def main():
    print(check([1, 2]))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(check, ([1, 2, "three"],)))


if __name__ == "__main__":
    main()

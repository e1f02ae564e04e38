"""Sets with a history, in each place from which a snapshot takes them, and in a worker's hands."""

import multiprocessing
import random

import many_definitions


class Labels(set):
    pass


def with_history(rng):
    values = rng.choice([range(-3, 90), range(0, 9000, 8), [f"w{n}" for n in range(300)]])
    members = set(rng.sample(values, rng.choice([2, 5, 20, 80])))
    members -= set(rng.sample(values, rng.choice([0, 30])))
    for _ in range(min(len(members), rng.choice([0, 2]))):
        members.pop()
    return members | {-2, -1} if rng.random() < 0.2 else members


def literal():
    return list({8, 0, 16, 24, 7}), [word for word in {"one", "two", "three", "four", "five"}]


def observe():
    """Return the orders, as they are and after changes that depend on the whole table."""
    every = [*few, *(row["tags"] for row in plain_rows), large, many_definitions.Kind.CODES]
    seen = [literal(), *map(list, every)]
    for members in (each for each in every if isinstance(each, set)):
        members.update(range(1000, 1012, 3))
        seen.append((members.pop(), list(members), all(each in members for each in list(members))))
    return seen


if __name__ == "__main__":
    rng = random.Random(1)
    few = [kind(with_history(rng)) for kind in (set, frozenset, Labels) for _ in range(20)]
    few += [with_history(rng) for _ in range(200)]
    plain_rows = [{"tags": with_history(rng), "n": str(n) * 2} for n in range(4200)]
    large = set(range(0, 80_000, 8)) - set(range(0, 40_000, 24))
    in_workers = []
    for _ in range(2):  # The second snapshot has the definitions in a pickle of their own.
        with multiprocessing.Pool(1) as pool:
            in_workers.append(pool.apply(observe))
    print(in_workers == [observe()] * 2)

"""MPIRE forks by default, so that closures and shared objects are inherited."""
# needs: mpire

from mpire import WorkerPool


def main():
    table = {n: n * n for n in range(1000)}
    shift = lambda n: n + 1

    def prepare(_shared, state):
        state["offset"] = 100

    def work(shared, state, n):
        return shift(shared[n]) + state["offset"]

    with WorkerPool(2, shared_objects=table, use_worker_state=True) as pool:
        print(pool.map(work, range(6), worker_init=prepare))
        print(pool.map(work, range(6), worker_init=prepare, worker_lifespan=2, progress_bar=True))


if __name__ == "__main__":
    main()

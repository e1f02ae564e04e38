"""A context variable set at import and a seeded generator name the tickets of a worker."""

import contextvars
import multiprocessing
import random

tenant = contextvars.ContextVar("tenant", default="public")
tenant_token = tenant.set("harbour")
rng = random.Random(314)


def ticket():
    return f"{tenant.get()}-{rng.randrange(10_000):04}"


def issue(count):
    tickets = [ticket() for _ in range(count)]
    tenant.reset(tenant_token)
    return [*tickets, ticket()]


if __name__ == "__main__":
    print("parent", ticket())
    with multiprocessing.Pool(1) as pool:
        print("worker", pool.apply(issue, (2,)))

"""A seeded generator with a custom provider goes on in a worker."""
# needs: faker

import multiprocessing

from faker import Faker
from faker.providers import DynamicProvider

fake = Faker("it_IT")


def people(count):
    return [(fake.name(), fake.team()) for _ in range(count)]


Faker.seed(2024)
fake.add_provider(DynamicProvider("team", elements=["red", "green", "blue"]))


def main():
    print(people(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(people, (3,)))


if __name__ == "__main__":
    main()

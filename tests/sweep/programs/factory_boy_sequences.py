"""Factory sequences and random state continue from the parent."""
# needs: factory

from concurrent.futures import ProcessPoolExecutor

import factory
import factory.fuzzy
import factory.random


class UserFactory(factory.DictFactory):
    login = factory.Sequence(lambda n: f"user{n}")
    age = factory.fuzzy.FuzzyInteger(18, 90)
    city = factory.Iterator(["Oslo", "Lima", "Pune"])


def build(count):
    return UserFactory.build_batch(count)


def main():
    factory.random.reseed_random("fixtures")
    UserFactory.reset_sequence(100, force=True)
    print(build(1))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(build, 2).result())


if __name__ == "__main__":
    main()

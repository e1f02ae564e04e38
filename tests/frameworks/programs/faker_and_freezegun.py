"""Faker's seed, and freezegun's frozen time, hold in workers."""
# needs: faker, freezegun

import datetime
import multiprocessing

import freezegun
from faker import Faker

fake = Faker()


def work():
    return fake.name(), str(datetime.datetime.now())


if __name__ == "__main__":
    Faker.seed(3)
    with freezegun.freeze_time("2020-01-02"), multiprocessing.Pool(1) as pool:
        print(pool.apply(work))

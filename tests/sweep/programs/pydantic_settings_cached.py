"""A cached settings object keeps an override made at startup."""
# needs: pydantic_settings

import multiprocessing
import os
from functools import lru_cache

from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHOP_")
    currency: str = "USD"
    discount: float = 0.0


@lru_cache
def get_settings():
    return Settings()


def price(amount):
    return amount * (1 - get_settings().discount), get_settings().currency


def main():
    os.environ["SHOP_CURRENCY"] = "CHF"
    get_settings().discount = 0.25
    print(price(10))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(price, [80]))


if __name__ == "__main__":
    main()

"""A reducer registered for read-only mappings lets a worker copy and return them."""

import copy
import copyreg
from multiprocessing import Pool
from types import MappingProxyType


def freeze(items):
    return MappingProxyType(items)


copyreg.pickle(MappingProxyType, lambda proxy: (freeze, (dict(proxy),)))

DEFAULTS = {"limits": freeze({"rows": 100, "columns": 8}), "tags": ["base"]}


def settings_for(tag):
    settings = copy.deepcopy(DEFAULTS)
    settings["tags"].append(tag)
    return settings


if __name__ == "__main__":
    with Pool(1) as pool:
        for settings in pool.map(settings_for, ["nightly", "weekly"]):
            print(settings)

"""An implicit resolver on the fastest safe loader reads untagged sizes as bytes."""
# needs: yaml

import multiprocessing
import re

import yaml

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
FACTORS = {"KiB": 2**10, "MiB": 2**20}


def construct_size(loader, node):
    text = loader.construct_scalar(node)
    return int(text[:-3]) * FACTORS[text[-3:]]


Loader.add_implicit_resolver("!size", re.compile(r"^\d+[KM]iB$"), list("0123456789"))
Loader.add_constructor("!size", construct_size)


def load(text, results):
    results.put(yaml.load(text, Loader))


if __name__ == "__main__":
    results = multiprocessing.Queue()
    reader = multiprocessing.Process(target=load, args=("page: 4KiB\nheap: 2MiB", results))
    reader.start()
    print(results.get(timeout=30))
    reader.join()

"""A function class defined at startup extends the queries that a worker runs."""
# needs: jmespath

from concurrent.futures import ProcessPoolExecutor

import jmespath
from jmespath import functions

OPTIONS = jmespath.Options()
CREW = {"crew": [{"name": "Mae Carol Jemison"}, {"name": "Yuri Gagarin"}]}


def query(expression):
    return jmespath.search(expression, CREW, OPTIONS)


def main():
    separator = "."

    class NameFunctions(functions.Functions):
        @functions.signature({"types": ["string"]})
        def _func_initials(self, name):
            return separator.join(word[0] for word in name.split())

    OPTIONS.custom_functions = NameFunctions()
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(query, "crew[].initials(name)").result())


if __name__ == "__main__":
    main()

"""A loaded profile limits the examples of a property run in a worker."""
# needs: hypothesis

import multiprocessing

from hypothesis import given, settings
from hypothesis import strategies as st


def count_examples(low):
    seen = []

    @given(st.integers(min_value=low))
    def check(value):
        seen.append(value)
        assert value >= low

    check()
    return len(seen)


settings.register_profile("quick", max_examples=7, derandomize=True, deadline=None)
settings.load_profile("quick")


def main():
    print(count_examples(0))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(count_examples, [10]))


if __name__ == "__main__":
    main()

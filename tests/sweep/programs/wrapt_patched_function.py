"""A wrapper patched onto a library function is active in a worker."""
# needs: wrapt

import multiprocessing
import textwrap

import wrapt


def with_ellipsis(wrapped, instance, args, kwargs):
    kwargs.setdefault("placeholder", "...")
    return wrapped(*args, **kwargs).title()


def headline(text):
    return textwrap.shorten(text, 20)


def main():
    wrapt.wrap_function_wrapper("textwrap", "shorten", with_ellipsis)
    print(headline("rain expected over the whole weekend"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(headline, ["local team wins the cup again"]))


if __name__ == "__main__":
    main()

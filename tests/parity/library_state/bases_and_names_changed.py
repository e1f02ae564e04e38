"""What a library's class, module or thread keeps outside its dict is changed by the program."""

import colorsys
import json
import multiprocessing
import string
import threading
import types
from http import cookiejar


class Loud:
    def describe(self):
        return f"a {type(self).__name__}"


class Callable(types.ModuleType):
    def __call__(self):
        return "called"


def look(_):
    return (
        json.JSONDecodeError("bad", "text", 0).describe(),
        isinstance(cookiejar.MozillaCookieJar(), Loud),
        cookiejar.MozillaCookieJar.header,
        string.Template.__name__,
        colorsys(),
        threading.current_thread().name,
    )


def run():
    with multiprocessing.Pool(2) as pool:
        print(*set(pool.map(look, range(4))))


if __name__ == "__main__":
    json.JSONDecodeError.__bases__ += (Loud,)
    cookiejar.FileCookieJar.__bases__ = (Loud, *cookiejar.FileCookieJar.__bases__)
    cookiejar.MozillaCookieJar.header = "set on a subclass"
    string.Template.__name__ = "Pattern"
    colorsys.__class__ = Callable
    threading.current_thread().name = "trainer"
    run()

    cookiejar.FileCookieJar.__bases__ = (cookiejar.CookieJar,)
    string.Template.__name__ = "Form"
    starter = threading.Thread(target=run, name="service")
    starter.start()
    starter.join()

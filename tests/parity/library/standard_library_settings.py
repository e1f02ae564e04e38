"""Settings of the standard library, made under the guard, reach the workers."""

import builtins
import codecs
import collections.abc
import copyreg
import csv
import decimal
import functools
import gc
import json
import mimetypes
import os
import pickle
import pprint
import socket
import sqlite3
import string
import sys
import tempfile
import threading
import time
import xml.etree.ElementTree as ET
from fractions import Fraction
from multiprocessing import Pool
from sys import path as search_path
from unittest import mock


class Bag:
    def __repr__(self):
        return "Bag"


def find_codec(name):
    return codecs.lookup("ascii") if name == "house" else None


codecs.register(find_codec)
codecs.register_error("star", lambda error: ("*", error.end))


def work(holder):
    holder["path"].append("added")
    return [
        str(decimal.Decimal(1) / 3),
        next(csv.reader(["a;b"], "semi")),
        mimetypes.guess_type("x.thing")[0],
        socket.getdefaulttimeout(),
        gc.isenabled(),
        os.path.basename(tempfile.gettempdir()),
        "é".encode("house", "star"),
        isinstance(Bag(), collections.abc.Sequence),
        shout("hi"),  # noqa: F821
        time.time(),
        time.monotonic(),
        json.dumps({"b": 1, "a": 2}),
        string.Template("%x").substitute(x=1),
        pickle.loads(pickle.dumps(Bag())),
        sqlite3.connect(":memory:").execute("select ?", (Fraction(1, 2),)).fetchone(),
        ET.tostring(ET.Element("{urn:x}a")),
        pprint.pformat({"b": 1, "a": 2}),
        sys.path[-1],
        search_path is sys.path,
        sys.house_flag,
        threading.excepthook.__name__,
        os.getcwd(),
    ]


def keep(holder):
    global held
    held = holder


def run(_):
    return work(held)


def main():
    decimal.getcontext().prec = 4
    csv.register_dialect("semi", delimiter=";")
    mimetypes.add_type("application/x-thing", ".thing")
    socket.setdefaulttimeout(30)
    gc.disable()
    os.mkdir("scratch")
    tempfile.tempdir = os.path.abspath("scratch")
    collections.abc.Sequence.register(Bag)
    builtins.shout = str.upper
    real_time = time.time
    time.time = lambda: 12.5 if real_time() > 0 else 0
    json.dumps = functools.partial(json.dumps, sort_keys=True)
    string.Template.delimiter = "%"
    string.Template.pattern = string.Template.pattern.pattern.replace(r"\$", "%")
    string.Template.pattern = __import__("re").compile(string.Template.pattern, 66)
    copyreg.pickle(Bag, lambda bag: (str, ("a bag",)))
    sqlite3.register_adapter(Fraction, str)
    ET.register_namespace("house", "urn:x")
    pprint.PrettyPrinter.pformat = lambda self, value: f"pretty {len(value)}"
    sys.house_flag = "set"

    def own_hook(arguments):
        pass

    threading.excepthook = own_hook
    with mock.patch("time.monotonic", return_value=4.0), mock.patch.object(os, "getcwd") as cwd:
        cwd.return_value = "/mocked"
        pool = Pool(1, keep, ({"path": sys.path},))
    with pool:
        print(*pool.map(run, [0])[0], sep="\n")


if __name__ == "__main__":
    main()

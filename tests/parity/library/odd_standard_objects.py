"""Directory entries, matches, time zones, parsers and their like arrive as they were."""

import argparse
import array
import asyncio
import codecs
import configparser
import dataclasses
import datetime
import decimal
import inspect
import io
import ipaddress
import os
import pathlib
import queue
import re
import shelve
import string
import subprocess
import sys
import tempfile
import threading
import types
import typing
import uuid
import xml.etree.ElementTree as ET
from multiprocessing import Process

MODE = "fast"


@dataclasses.dataclass
class Options:
    names: list[str] | None = None
    limit: typing.Optional[int] = dataclasses.field(default=None, metadata={"unit": "s"})


async def answer():
    return 42


def is_fast(mode):
    literal = "fast"
    return mode is literal


def work(t):
    print([(e.name, e.is_file()) for e in t.entries], t.match.group(1), t.later.span())
    print(t.parser.parse_args(["--n", "3"]), t.config["a"]["b"], t.element.find("b").text)
    print(t.when.isoformat(), t.when.tzinfo is datetime.timezone.utc, t.path in {pathlib.Path("a")})
    print(t.numbers, t.money + 1, t.address + 1, t.uuid.int, t.template.substitute(x=1))
    print(t.signature, dataclasses.fields(Options)[1].metadata["unit"], t.encoded.read())
    print(t.queue.get(), t.semaphore.acquire(False), t.semaphore.acquire(False), t.buffer.read())
    print(
        t.spooled.read(), t.done.returncode, next(t.zipped), list(t.mapped), t.slice, t.method([3])
    )
    print(asyncio.run(t.coroutine()), is_fast(MODE), t.environment is os.environ, t.shelf["k"])
    print(t.kind is types.FunctionType, t.none_type, t.version == sys.version_info, t.stat.st_size)
    print(
        t.missing is dataclasses.MISSING, t.empty is inspect.Parameter.empty, file=t.out, flush=True
    )


def main():
    os.mkdir("data")
    pathlib.Path("data/one.txt").write_text("one")
    t = types.SimpleNamespace(entries=list(os.scandir("data")), match=re.match(r"a(b+)", "abbc"))
    t.later = list(re.finditer("a", "aba"))[1]
    t.parser, t.config = argparse.ArgumentParser(), configparser.ConfigParser()
    t.parser.add_argument("--n", type=lambda text: int(text) * 2)
    t.parser.add_argument("--other")
    t.config.read_string("[a]\nb = %(c)s\nc = d")
    t.element, t.path = ET.fromstring("<a><b>x</b></a>"), pathlib.Path("a")
    t.when = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)
    hash(t.path)
    t.numbers, t.money = array.array("i", [1]), decimal.Decimal("1.10")
    t.address, t.uuid = ipaddress.ip_address("127.0.0.1"), uuid.UUID(int=5)
    t.template, t.signature = string.Template("$x"), inspect.signature(lambda a, b=1: 0)
    t.encoded = codecs.getreader("ascii")(open("data/one.txt", "rb"))
    t.queue, t.semaphore = queue.PriorityQueue(), threading.BoundedSemaphore(1)
    t.queue.put(2), t.queue.put(1)
    t.buffer, t.spooled = io.BytesIO(b"abc"), tempfile.SpooledTemporaryFile()
    t.buffer.read(1), t.spooled.write(b"spooled"), t.spooled.seek(0)
    t.done = subprocess.Popen([sys.executable, "-c", ""], stdout=subprocess.PIPE)
    t.done.communicate()
    t.zipped, t.mapped = zip("ab", range(2)), map(lambda n: -n, [1])
    t.slice, t.method, t.coroutine, t.environment = slice(1, 2), list.pop, answer, os.environ
    t.shelf = shelve.Shelf({})
    t.shelf["k"] = [1]
    t.kind, t.none_type, t.version = types.FunctionType, type(None), sys.version_info
    t.stat, t.out = os.stat("data/one.txt"), sys.stdout
    t.missing, t.empty = dataclasses.MISSING, inspect.Parameter.empty
    process = Process(target=work, args=(t,))
    process.start()
    process.join()


if __name__ == "__main__":
    main()

import ctypes, functools, os, re, sys, tempfile, threading

with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as file:
    file.write("x")
SECRET = {"token": os.environ.get("KIT_TOKEN")}


class Backend:
    def __init__(self, name):
        self.name, self.lock = name, threading.Lock()


def scale(x):
    return 2 * x


def multiplier(factor):
    return lambda x: factor * x


backends = {"fast": Backend("fast"), "exact": Backend("exact")}
current = backends["fast"]
order = (backends["fast"], backends["exact"])
pattern, double, partial = re.compile("a"), multiplier(2), functools.partial(pow, 2)
options = {"limit": 1 << 33, "old": True, "mode": os.environ.get("KIT_MODE", "plain")}
options["has_file"] = os.path.exists("kit.cfg")
options["note"] = "the header is at 0x1000"
table = {("a", 1): 1, ("b", 2): 2}
members = {Backend("member")}
FIRST, SECOND = object(), object()
marker = FIRST

# All of this belongs to the process that has imported the module.
memory = ctypes.create_string_buffer(b"text")
own = {"address": ctypes.addressof(memory), "file": os.open(__file__, os.O_RDONLY)}
own["hash"] = hash("text")
names = {"scale": f"Function({scale!r})", "double": repr(double)}
by_id = {id(current): "fast"}
folder = tempfile.TemporaryDirectory(dir=os.path.dirname(__file__), prefix="scratch")


def is_whole():
    return [
        ctypes.string_at(own["address"]) == b"text",
        os.path.samestat(os.fstat(own["file"]), os.stat(__file__)),
        own["hash"] == hash("text"),
        names["scale"] == f"Function({scale!r})",
        by_id == {id(backends["fast"]): "fast"},
    ]

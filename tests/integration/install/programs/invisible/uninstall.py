"""Prints what differs after `uninstall()`, in libraries imported before `install()` and after."""
import importlib
import sys

import spawnsafe


def state():
    modules = [m for name, m in sys.modules.items() if not name.startswith("spawnsafe")]
    classes = [v for m in modules for v in vars(m).values() if issubclass(type(v), type)]
    for owner in modules + classes:
        for name, value in vars(owner).items():
            code = getattr(value, "__code__", None) if type(value) is type(state) else None
            is_ours = type(value).__module__.startswith("spawnsafe") if isinstance(type(value).__module__, str) else False
            if is_ours or (code and vars(spawnsafe)["__path__"][0] in code.co_filename):
                yield f"{owner.__name__}.{name}"


for name in ("sqlite3", "numexpr", "cv2", "subprocess", "multiprocessing.pool"):
    importlib.import_module(name)
spawnsafe.install("spawn")
for name in ("soundfile", "h5py", "pyarrow.parquet", "torch.utils.data"):
    importlib.import_module(name)
changed = set(state())
print(*(name in changed for name in ("sqlite3.connect", "numexpr.utils._set_num_threads", "SoundFile.__init__")))
spawnsafe.uninstall()
print(sorted(state()))

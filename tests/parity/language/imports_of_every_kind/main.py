"""Modules from a zip, a custom finder, a reload and a replaced entry all keep their state."""

import importlib
import importlib.abc
import importlib.util
import runpy
import sys
import zipfile
from multiprocessing import Pool
from pathlib import Path

import callable_module
import forgotten
import reloaded

LEVEL = 1


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name.startswith("virtual") else None

    def exec_module(self, module):
        exec("NAME = __name__\nVALUE = 0", vars(module))


def work(_):
    import virtual_late
    import zipped_late

    import __main__

    found = [zipped.bump(), zipped_late.NAME, virtual_one.VALUE, virtual_late.NAME, __main__.LEVEL]
    found += [callable_module(), forgotten.read(), old.version(), reloaded.Thing().version()]
    return [*found, type(old) is reloaded.Thing, script["describe"](), reloaded.level()]


if __name__ == "__main__":
    with zipfile.ZipFile("bundle.zip", "w") as bundle:
        bundle.writestr("zipped.py", "n = 0\ndef bump():\n    global n\n    n += 1\n    return n")
        bundle.writestr("zipped_late.py", "NAME = 'late'")
    sys.path.append("bundle.zip")
    sys.meta_path.append(Finder())
    import virtual_one
    import zipped

    zipped.bump()
    virtual_one.VALUE, LEVEL, forgotten.VALUE = 5, 2, "kept"
    callable_module.count = 3
    del sys.modules["forgotten"]
    old = reloaded.Thing()
    source = Path(reloaded.__file__)
    source.write_text(source.read_text().replace('"first"', '"the second"'))
    importlib.reload(reloaded)
    Path("script.py").write_text("WORD = 'ran'\ndef describe():\n    return WORD")
    script = runpy.run_path("script.py")
    with Pool(1) as pool:
        print(pool.map(work, [0])[0])

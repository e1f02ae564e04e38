import importlib.machinery, os, pathlib, shutil, sys
from spawnsafe._libraries import module_code
def describe():
    import pack.part, single
    modules = (pack, pack.part, single)
    return [(m.VALUE, m.__file__, m.__cached__, m.__spec__, vars(m).get("__path__")) for m in modules]
def forget():
    for name in ("pack", "pack.part", "single"):
        del sys.modules[name]
sys.path.insert(0, os.path.abspath("library"))
module_code.record()
expected = describe()
file = module_code.write(["pack", "pack.part", "single"])
forget()
shutil.rmtree("library/pack")
pathlib.Path("library/single.py").write_text("VALUE = 'edited since'")
hooks = [dict(vars(importlib.machinery.PathFinder)), dict(vars(importlib.machinery.SourceFileLoader))]
module_code.begin_using(os.dup(file.fileno()))
import other
assert describe() == expected and other.VALUE == 4
forget()
module_code.stop_using()
assert hooks == [vars(importlib.machinery.PathFinder), vars(importlib.machinery.SourceFileLoader)]
import single
print(single.VALUE)

import importlib, multiprocessing as mp, os, pathlib, sys
sys.path[:0] = [os.path.abspath("plugins"), "."]
def run(name):
    process = mp.Process(target=lambda: print(importlib.import_module(name).__name__))
    process.start()
    process.join()
run("os")
for folder in ("plugins", "work"):
    os.mkdir(folder)
    pathlib.Path(folder, f"in_{folder}.py").touch()
os.chdir("work")
importlib.invalidate_caches()
run("in_plugins")
run("in_work")

"""A PyInstaller bundle that calls `install()` and `freeze_support()` gets fork's results."""

import pytest
from harness import METHODS, execute, require

HELPER = """
import textwrap
SETTINGS = {}
def configure():
    SETTINGS["scale"] = 3
textwrap.TextWrapper.marks = {"a": [1]}
print("imported")
"""
MAIN = """
import multiprocessing, sys, textwrap
from concurrent.futures import ProcessPoolExecutor
import helper, spawnsafe

print("top level")

def main():
    helper.configure()
    offset = 10
    class Local:
        pass
    def work(n):
        return n * helper.SETTINGS["scale"] + offset, Local()
    with multiprocessing.Pool(2) as pool:
        print([(n, type(made) is Local) for n, made in pool.map(work, range(2))])
    with ProcessPoolExecutor(1) as executor, multiprocessing.Manager() as manager:
        shared = manager.list()
        executor.submit(lambda: shared.append(textwrap.TextWrapper.marks)).result()
        print(list(shared))
    if sys.argv[2:]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(lambda: (offset, helper.SETTINGS)))

if __name__ == "__main__":
    multiprocessing.freeze_support()
    spawnsafe.install(sys.argv[1])
    main()
"""
EXPECTED = ["imported", "top level", "[(10, True), (13, True)]", "[{'a': [1]}]"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["--onedir", "--onefile"])
def test_bundle(project, kind):
    require("PyInstaller")
    project.write("helper.py", HELPER)
    project.write("main.py", MAIN)
    built = project.python("-m", "PyInstaller", kind, "--log-level=WARN", "main.py")
    assert built.status == 0, built.err
    for source in ("helper.py", "main.py"):
        (project.folder / source).unlink()
    dist = project.folder / "dist"
    (program,) = dist.glob("main/main*" if kind == "--onedir" else "main*")
    assert not {"torch", "numpy", "pandas"} & {path.name for path in dist.rglob("*")}
    for method in METHODS:
        assert execute([program, method], dist).lines == EXPECTED
    assert "(10, {})" in execute([program, "spawn", "stock"], dist).lines

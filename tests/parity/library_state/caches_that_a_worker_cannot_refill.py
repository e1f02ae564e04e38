"""linecache has lines whose file has changed or gone, and sysconfig has the program's own value."""

import linecache
import multiprocessing
import os
import sysconfig
from pathlib import Path

FILES = ["kept.txt", "rewritten.txt", "deleted.txt"]


def look(_):
    lines = [linecache.getline(name, 1) for name in (*FILES, "<generated>")]
    return lines, sysconfig.get_config_var("OPT")


if __name__ == "__main__":
    for name in FILES:
        Path(name).write_text(f"first {name}\n")
        linecache.getline(name, 1)
    Path("rewritten.txt").write_text("second\n")
    os.remove("deleted.txt")
    linecache.cache["<generated>"] = (6, None, ["x = 1\n"], "<generated>")
    sysconfig.get_config_vars()["OPT"] = "-O1"
    with multiprocessing.Pool(1) as pool:
        print(pool.map(look, [0]))

"""A finished top-level thread `t` must not run again because a task reads row["t"]."""

import os
import shutil
import threading
from multiprocessing import Pool


def clear_output():
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")


def task(row):
    return row["t"] * 2


t = threading.Thread(target=clear_output)
t.start()
t.join()

with open("out/result.txt", "w") as file:
    file.write("precious")
with Pool(1) as pool:
    print(pool.map(task, [{"t": 1}]))
print(os.listdir("out"))

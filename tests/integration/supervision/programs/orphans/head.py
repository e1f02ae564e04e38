import os, re, sys, time
from concurrent.futures import ProcessPoolExecutor
def ready():
    os.write(1, b"%d\n" % os.getpid())
def sleep(_=None):
    ready()
    time.sleep(600)
def hog():
    ready()
    re.match("(a+)+b", "a" * 99)
def survive():
    ready()
    while not os.path.exists("go"):
        time.sleep(0.02)
    open("survived", "w").close()

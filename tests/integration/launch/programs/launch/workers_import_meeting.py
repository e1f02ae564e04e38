import os, pathlib, time
if os.path.isdir("room"):
    pathlib.Path("room", str(os.getpid())).touch()
    while len(os.listdir("room")) < 4:
        time.sleep(0.02)

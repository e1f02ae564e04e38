import os, sys
root = os.environ.setdefault("ROOT_PID", str(os.getpid()))
def refuse(event, _):
    if event == "os.fork" and root == str(os.getpid()):
        raise RuntimeError("the program's own process forked")
sys.addaudithook(refuse)

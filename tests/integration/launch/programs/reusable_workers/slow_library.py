import fcntl, os, time
class Waits:
    """Holds up a reset until the parent has made a file."""
    def __del__(self):
        while not os.path.exists("epoch has ended"):
            time.sleep(0.01)
class Locks:
    """Keeps a file locked until well into a reset."""
    def __init__(self):
        self.descriptor = os.open("locked", os.O_CREAT | os.O_RDWR)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    def __del__(self):
        time.sleep(0.5)
        os.close(self.descriptor)

class Source:
    def __init__(self):
        self.pid, self.digest = os.getpid(), __import__("hashlib").sha256()
    def __getstate__(self):
        return 1
    def __setstate__(self, _):
        self.__init__()
source = Source()
extra = lambda: source.pid == os.getpid()
print(run()[1])

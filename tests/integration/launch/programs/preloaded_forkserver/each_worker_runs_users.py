class Source:
    def __init__(self):
        self.handle = os.getpid()
    def __getstate__(self):
        return 1
    def __setstate__(self, _):
        self.__init__()
source = Source()
extra = lambda: source.handle == os.getpid()
print(run()[1])

class Shout:
    def __init__(self, stream): self.stream = stream
    def write(self, text): return self.stream.write(text.upper())
    def flush(self): self.stream.flush()
def outer():
    print("child")
    inner = context.Process(target=print, args=("grandchild",))
    inner.start(); inner.join()
import contextlib
with contextlib.redirect_stdout(Shout(sys.stdout)):
    process = context.Process(target=outer)
    process.start(); process.join()

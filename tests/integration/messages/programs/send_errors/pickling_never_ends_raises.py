class Endless:
    def __reduce__(self):
        return list, ([Endless()],)
context.Pipe()[1].send(Endless())

def die_halfway(name):
    from multiprocessing.connection import Connection
    stock = getattr(Connection, name)
    def half(self, content):
        if (content if name == "_recv" else len(content)) < 100_000:
            return stock(self, content)
        stock(self, 70_000 if name == "_recv" else content[:70_000])
        die()
    setattr(Connection, name, half)

import hashlib
class Store:
    db = None
    def open(self):
        self.db = hashlib.md5()
store = Store()
if __name__ == "__main__":
    store.open()
    start(lambda: store.db.digest())

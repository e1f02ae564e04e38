class Loud:
    def __reduce__(self):
        print("pickled")
        return int, ()
Loud()

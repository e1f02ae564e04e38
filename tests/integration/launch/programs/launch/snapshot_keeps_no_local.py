import gc, multiprocessing, weakref
class Large:
    pass
def start():
    large = Large()
    multiprocessing.Process(target=int).start()
    return weakref.ref(large)
gc.disable()
print(start()())

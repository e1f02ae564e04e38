import multiprocessing
def start(name):
    lock = multiprocessing.Lock()
    child = multiprocessing.Process(target=dict, kwargs={name: lock})
    child.start()
    return child.join() if name == "kept" else child
if __name__ == "__main__":
    start("kept")
    start("dropped").join()

from multiprocessing import Process, Queue
def counter():
    n = 0
    def bump():
        nonlocal n
        n += 1
    return bump, lambda: n
def serve(inbox, outbox):
    bump, read = inbox.get()
    bump()
    outbox.put((bump, read))
inbox, outbox = Queue(), Queue()
Process(target=serve, args=(inbox, outbox)).start()
inbox.put(counter())
bump, read = outbox.get()
bump()
print(read())

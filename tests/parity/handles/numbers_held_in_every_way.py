"""Descriptors keep their numbers: in selectors, text, code, a library's object and a later task."""

# needs: posix
import multiprocessing
import os
import select
import selectors
import socket
import tempfile


def watch(selector, poller, names):
    print("selector", [(key.data, key.fileobj.recv(9)) for key, _ in selector.select(20)])
    print("poll", [(names[number], os.read(number, 9)) for number, _ in poller.poll(20_000)])
    print("variable", os.write(int(os.environ["LOG_FD"]), b"variable "))
    print("constant", os.write(77, b"constant "), flush=True)


def append(number, text):
    return os.write(number, text), os.get_inheritable(number)


def run(target, *arguments):
    process = multiprocessing.Process(target=target, args=arguments)
    process.start()
    process.join()


def main():
    spare = [open(os.devnull) for _ in range(9)]
    near, far = socket.socketpair()
    selector = selectors.DefaultSelector() if hasattr(select, "epoll") else selectors.PollSelector()
    selector.register(far, selectors.EVENT_READ, "far")
    near.send(b"hello")
    reader, writer = os.pipe()
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    os.write(writer, b"piped")
    with tempfile.TemporaryFile(buffering=0) as log:
        os.environ["LOG_FD"] = str(os.dup(log.fileno()))
        os.dup2(log.fileno(), 77)
        run(watch, selector, poller, {reader: "pipe"})
        with multiprocessing.Pool(1) as pool:
            print(pool.starmap(append, [(log.fileno(), b"task "), (77, b"again")]))
        log.seek(0)
        print(log.read(), len(spare))


if __name__ == "__main__":
    main()

import multiprocessing
import os
import tempfile


def when_told(go, action):
    go.wait(120)
    try:
        action()
    except Exception as error:
        print(type(error).__name__, "data.bin" in str(error), flush=True)


def run(actions, meanwhile):
    """Start a worker for each action, call `meanwhile`, and then let them go one by one."""
    signals = [multiprocessing.Event() for _ in actions]
    workers = [multiprocessing.Process(target=when_told, args=pair) for pair in zip(signals, actions)]
    for worker in workers:
        worker.start()
    meanwhile()
    for go, worker in zip(signals, workers):
        go.set()
        worker.join()


def contents():
    with open("data.bin", "rb") as file:
        return file.read()


def main():
    with open("data.bin", "wb", buffering=0) as file:
        run([lambda: file.write(b"b")], lambda: file.write(b"a"))
        file.write(b"c")
        print("shared position", contents())
        run([lambda: file.write(b"d"), lambda: file.write(b"e")], file.close)
    print("closed by the parent", contents(), flush=True)

    def open_again():
        file.close()
        others.append(open("data.bin", "rb", buffering=0))

    others, file = [], open("data.bin", "rb", buffering=0)
    file.seek(2)
    run([lambda: print("opened again", file.read(), flush=True)], open_again)
    others.pop().close()

    def replace():
        file.close()
        with open("other.bin", "wb") as other:
            other.write(b"other")
        os.replace("other.bin", "data.bin")

    file = open("data.bin", "rb", buffering=0)
    run([lambda: print(file.read())], replace)

    with tempfile.TemporaryFile("ab+", buffering=0) as log:
        log.write(b"12")
        run([lambda: (log.seek(0), log.write(b"3"))], lambda: None)
        log.seek(0)
        print("appended", log.read())


if __name__ == "__main__":
    main()

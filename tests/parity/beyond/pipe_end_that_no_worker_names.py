"""The child reads until the parent closes its end. Under fork it would hold that end itself."""

from multiprocessing import Pipe, Process


def drain(source):
    try:
        while True:
            print(source.recv(), flush=True)
    except EOFError:
        print("closed", flush=True)


if __name__ == "__main__":
    theirs, ours = Pipe(duplex=False)
    process = Process(target=drain, args=(theirs,))
    process.start()
    ours.send("one")
    ours.close()
    process.join()

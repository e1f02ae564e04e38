import multiprocessing
import os


def work(code):
    outputs = [open(f"part{n}", "wb", buffering=0) for n in range(40)]
    number = int(code, 16)
    for use in (lambda: os.write(number, b"stray"), lambda: open(f"/dev/fd/{number}", "wb")):
        try:
            use()
        except OSError:
            print("failed", flush=True)
    print("written:", sum(os.path.getsize(output.name) for output in outputs), flush=True)


if __name__ == "__main__":
    for _ in range(20):
        os.open(os.devnull, os.O_RDONLY)
    process = multiprocessing.Process(target=work, args=[hex(os.open("log", os.O_CREAT | os.O_WRONLY))])
    process.start()
    process.join()

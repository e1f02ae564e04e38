"""A text file goes on at the next line, whose first character the parent has read a part of."""

import io
import multiprocessing


def show(file):
    print(ascii(file.read()))


if __name__ == "__main__":
    chunk = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")._CHUNK_SIZE
    with open("words", "wb") as words:
        words.write(b"x" * (chunk - 2) + "\n\xe9t\xe9\n".encode())
    for newline in (None, "\n"):
        with open("words", encoding="utf-8", newline=newline) as words:
            next(words)
            worker = multiprocessing.Process(target=show, args=(words,))
            worker.start()
            worker.join()

import multiprocessing
import subprocess
import sys

NUMBERS = list(range(100))


def total(_):
    return sum(NUMBERS)


def main():
    command = [sys.executable, "-c", "import sys; print(sys.stdin.read())"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with multiprocessing.Pool(2) as pool:
        print(pool.map(total, range(2)), child.communicate("ended", timeout=60)[0].strip())


if __name__ == "__main__":
    main()

"""Stock spawn cannot pickle `greet`. Run it with: spawnsafe run examples/local_function.py"""

from multiprocessing import Process


def main():
    name = "world"

    def greet():
        print(f"hello, {name}")

    Process(target=greet).start()


if __name__ == "__main__":
    main()

"""Wrapped standard output strips colors in the child as well."""
# needs: colorama

import multiprocessing

import colorama
from colorama import Fore, Style


def report(name):
    print(Fore.GREEN + "passed " + Style.BRIGHT + name)
    print(Fore.RED + "failed" + Style.RESET_ALL + " nothing")


def main():
    colorama.init(autoreset=True, strip=True)
    report("setup")
    process = multiprocessing.Process(target=report, args=("checks",))
    process.start()
    process.join()
    assert process.exitcode == 0
    colorama.deinit()


if __name__ == "__main__":
    main()

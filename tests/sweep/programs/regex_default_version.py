"""The default version switches on set operations and full case folding."""
# needs: regex

import multiprocessing

import regex


def scan(text):
    consonants = regex.findall(r"[[a-z]--[aeiou]]+", text)
    return consonants, bool(regex.search(r"(?i)STRASSE", text))


def main():
    regex.DEFAULT_VERSION = regex.VERSION1
    with multiprocessing.Pool(1) as pool:
        for found in pool.map(scan, ["hauptstraße", "market square"]):
            print(len(found[0]), found[0], found[1])


if __name__ == "__main__":
    main()

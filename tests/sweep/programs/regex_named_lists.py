"""A fuzzy pattern with a named list corrects misspelled words."""
# needs: regex

import multiprocessing

import regex

CITIES = ["london", "lisbon", "madrid"]
PATTERN = regex.compile(r"(?V1)\b(?:\L<cities>){s<=1}\b", regex.I, cities=CITIES)


def mentions(text):
    return [(match[0], match.fuzzy_counts) for match in PATTERN.finditer(text)]


def main():
    print(mentions("From London to Paris"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(mentions, ["Flights to Madred and LISBON"]))


if __name__ == "__main__":
    main()

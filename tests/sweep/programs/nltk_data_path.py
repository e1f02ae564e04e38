"""A grammar is found through a folder added to the data path."""
# needs: nltk

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nltk


def parse(sentence):
    grammar = nltk.data.load("toy.cfg", cache=False)
    return [str(tree) for tree in nltk.ChartParser(grammar).parse(sentence.split())]


def main():
    folder = Path("grammars").resolve()
    folder.mkdir()
    (folder / "toy.cfg").write_text("S -> N V\nN -> 'cats' | 'dogs'\nV -> 'nap' | 'run'")
    nltk.data.path.append(str(folder))
    print(parse("cats nap"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(parse, "dogs run").result())


if __name__ == "__main__":
    main()

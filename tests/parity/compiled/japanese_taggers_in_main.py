# needs: fugashi, MeCab, unidic_lite
from multiprocessing import Pool

import fugashi
import MeCab


def count(text):
    return [len(tagger.parse(text).split(" ")) for tagger in taggers], len(taggers[0](text))


if __name__ == "__main__":
    taggers = [fugashi.Tagger("-Owakati"), fugashi.Tagger(), MeCab.Tagger("-Owakati")]
    with Pool(1) as pool:
        print(pool.map(count, ["雨が降る"]))

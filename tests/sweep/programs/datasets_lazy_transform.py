"""A dataset with a transform is read with caching switched off."""
# needs: datasets

import multiprocessing

import datasets

corpus = None


def row(index):
    return corpus[index], datasets.is_caching_enabled()


def main():
    global corpus
    datasets.disable_caching()
    datasets.disable_progress_bars()
    corpus = datasets.Dataset.from_dict({"text": ["one", "three", "eleven"]})
    corpus = corpus.map(lambda item: {"size": len(item["text"])})
    corpus.set_transform(lambda batch: {"double": [2 * n for n in batch["size"]]})
    print(row(0))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(row, [2]))


if __name__ == "__main__":
    main()

"""A tokenizer with added words, padding and truncation encodes text."""
# needs: tokenizers

import multiprocessing

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

VOCAB = {"[PAD]": 0, "[UNK]": 1, "the": 2, "cat": 3, "sat": 4}
tokenizer = Tokenizer(models.WordLevel(VOCAB, unk_token="[UNK]"))


def encode(text):
    return tokenizer.encode(text).ids


def main():
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_tokens(["zebra"])
    tokenizer.enable_padding(length=5)
    tokenizer.enable_truncation(5)
    print(encode("The cat sat"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(encode, ("The Zebra ran",)))


if __name__ == "__main__":
    main()

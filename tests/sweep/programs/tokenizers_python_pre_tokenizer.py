"""A pre-tokenizer written in Python splits identifiers for a module-level tokenizer."""
# needs: tokenizers

import os
from concurrent.futures import ProcessPoolExecutor

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

os.environ["TOKENIZERS_PARALLELISM"] = "false"


class SnakeCase:
    def split(self, index, piece):
        return piece.split("_", "removed")

    def pre_tokenize(self, text):
        text.split(self.split)


vocabulary = {word: index for index, word in enumerate(["?", "get", "set", "user", "name"])}
tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
tokenizer.normalizer = normalizers.Lowercase()
tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(SnakeCase())


def encode(identifier):
    return tokenizer.encode(identifier).tokens


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(encode, ["GET_USER_NAME", "set_user_age"])))

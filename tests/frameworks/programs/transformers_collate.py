"""A real tokenizer, changed at run time, and a real feature extractor, in collate functions."""
# needs: transformers, torch

import numpy as np
from torch.utils.data import DataLoader
from transformers import AutoFeatureExtractor, AutoTokenizer

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    tokenizer.add_tokens(["spawnsafe"])
    tokenizer.padding_side = "left"
    tokenizer("It has been used before the workers start.")
    texts = ["spawnsafe runs", "fork", "a longer line of text", "café"]
    collate = lambda rows: tokenizer(rows, padding=True, return_tensors="pt")
    loader = DataLoader(texts, batch_size=2, num_workers=2, collate_fn=collate)
    for _ in range(2):
        print([batch["input_ids"].tolist() for batch in loader])
        tokenizer.add_tokens(["café"])

    extractor = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    waves = [np.sin(np.arange(8000) * n / 20).astype("float32") for n in range(1, 5)]
    collate = lambda rows: extractor(rows, sampling_rate=16_000, return_tensors="pt")
    for batch in DataLoader(waves, batch_size=2, num_workers=2, collate_fn=collate):
        print(tuple(batch.input_features.shape), f"{batch.input_features.mean():.4f}")

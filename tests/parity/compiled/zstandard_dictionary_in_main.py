# needs: zstandard
from multiprocessing import Pool
import zstandard


def unpack(i):
    return decompressor.decompress(blobs[i]).decode()


def main():
    global decompressor, blobs
    samples = [
        f'{{"user": "u{i}", "score": {i * 7 % 13}, "kind": "event"}}'.encode() for i in range(500)
    ]
    dictionary = zstandard.train_dictionary(1024, samples)
    compressor = zstandard.ZstdCompressor(dict_data=dictionary)
    blobs = [compressor.compress(s) for s in samples]
    decompressor = zstandard.ZstdDecompressor(dict_data=dictionary)
    with Pool(2) as pool:
        print(pool.map(unpack, [3, 250]))


if __name__ == "__main__":
    main()

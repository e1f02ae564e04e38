"""The host name caches of yarl are resized before a worker normalizes links."""
# needs: yarl

from concurrent.futures import ProcessPoolExecutor

import yarl


def normalize(links):
    urls = [str(yarl.URL(link)) for link in links]
    return urls, {name: yarl.cache_info()[name].maxsize for name in ("idna_encode", "encode_host")}


def main():
    yarl.cache_configure(idna_encode_size=16, idna_decode_size=16, encode_host_size=None)
    with ProcessPoolExecutor(1) as executor:
        urls, sizes = executor.submit(normalize, ["https://bücher.example/a/../b c"]).result()
    print(urls)
    print(sizes)


if __name__ == "__main__":
    main()

"""Canned replies registered in the parent are served to a worker."""
# needs: responses, requests

import multiprocessing

import requests
import responses

URL = "mock://api.invalid/stock"
session = requests.Session()
session.trust_env = False
session.mount("mock://", requests.adapters.HTTPAdapter())


def stock():
    reply = session.get(URL)
    return reply.status_code, reply.json(), len(responses.calls)


@responses.activate
def main():
    responses.get(URL, json={"left": 3})
    responses.get(URL, json={"error": "sold out"}, status=409)
    print(stock())
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(stock))


if __name__ == "__main__":
    main()

"""A shared session adds its headers, auth and parameters to every request."""
# needs: requests

import multiprocessing

import requests

session = requests.Session()


def prepare(path):
    request = requests.Request("GET", "https://api.invalid" + path)
    prepared = session.prepare_request(request)
    keys = ["User-Agent", "Authorization", "Cookie"]
    return prepared.url, [prepared.headers.get(key) for key in keys]


def main():
    session.headers["User-Agent"] = "inventory/2"
    session.auth = ("ada", "example")
    session.params = {"page_size": 50}
    session.cookies.set("region", "eu")
    print(prepare("/users"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(prepare, ["/orders"]))


if __name__ == "__main__":
    main()

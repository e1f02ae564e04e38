"""A module-level client with a mock transport logs in before the work starts."""
# needs: httpx

import multiprocessing

import httpx


def handler(request):
    if request.url.path == "/login":
        return httpx.Response(200, json={"token": "t-1"})
    who = request.headers.get("Authorization")
    return httpx.Response(200, json={"path": request.url.path, "as": who})


client = httpx.Client(base_url="https://api.invalid", transport=httpx.MockTransport(handler))


def fetch(path):
    return client.get(path).json()


def main():
    client.headers["Authorization"] = "Bearer " + client.post("/login").json()["token"]
    print(fetch("/me"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(fetch, ("/orders",)))


if __name__ == "__main__":
    main()

"""A dependency override applies to in-process requests made by a worker."""
# needs: fastapi, httpx

import asyncio
import multiprocessing

import httpx
from fastapi import Depends, FastAPI

app = FastAPI()


def current_user():
    return "anonymous"


@app.get("/items/{item}")
async def read_item(item: int, user: str = Depends(current_user)):
    return {"item": item, "user": user}


def call(path):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
    return asyncio.run(client.get(path)).json()


def main():
    app.dependency_overrides[current_user] = lambda: "tester"
    print(call("/items/1"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(call, ("/items/2",)))


if __name__ == "__main__":
    main()

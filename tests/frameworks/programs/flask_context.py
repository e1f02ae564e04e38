"""Flask's current application, and what is stored for the request, are there in workers."""
# needs: flask

import multiprocessing

from flask import Flask, current_app, g, request


def work(n):
    return current_app.config["FACTOR"] * n, g.user, request.args["q"]


if __name__ == "__main__":
    app = Flask("shop")
    app.config["FACTOR"] = 4
    with app.test_request_context("/?q=tea"):
        g.user = "someone"
        with multiprocessing.Pool(1) as pool:
            print(pool.map(work, range(2)))

"""pytest-flask serves an application from a process that is given a local function."""
# needs: pytest_flask

import socket
import urllib.request

import flask
from pytest_flask.live_server import LiveServer


def main():
    app = flask.Flask("shop")
    flask.cli.show_server_banner = lambda *_: None
    prices = {"tea": 3}
    app.add_url_rule("/<item>", view_func=lambda item: {"price": prices[item]})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = LiveServer(app, "127.0.0.1", port, wait=60)
    server.start()
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        answer = direct.open(server.url("/tea")).read()
    finally:
        server.stop()
    print(answer)


if __name__ == "__main__":
    main()

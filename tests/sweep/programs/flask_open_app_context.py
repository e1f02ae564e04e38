"""Workers render templates inside the application context of the parent."""
# needs: flask

import multiprocessing

from flask import Flask, current_app, g, render_template_string


def create_app():
    app = Flask(__name__)
    app.config["SHOP"] = "Corner Books"

    @app.template_filter("money")
    def money(cents):
        return f"${cents / 100:.2f}"

    return app


def receipt(cents):
    text = render_template_string("{{ g.clerk }}: {{ n|money }}", n=cents)
    return current_app.config["SHOP"], text


def main():
    with create_app().app_context():
        g.clerk = "Ada"
        print(receipt(250))
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(receipt, (1999,)))


if __name__ == "__main__":
    main()

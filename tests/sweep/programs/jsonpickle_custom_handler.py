"""A registered handler and encoder options shape the JSON."""
# needs: jsonpickle

import multiprocessing
from fractions import Fraction

import jsonpickle
import jsonpickle.handlers


class FractionHandler(jsonpickle.handlers.BaseHandler):
    def flatten(self, obj, data):
        data["text"] = str(obj)
        return data


def encode(denominator):
    return jsonpickle.encode({"share": Fraction(1, denominator), "id": denominator}, keys=True)


def main():
    jsonpickle.handlers.register(Fraction, FractionHandler)
    jsonpickle.set_preferred_backend("json")
    jsonpickle.set_encoder_options("json", sort_keys=True)
    print(encode(2))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(encode, (7,)))


if __name__ == "__main__":
    main()

"""A compute function registered in the parent is called by name."""
# needs: pyarrow

from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc


def with_tax(context, prices):
    return pc.multiply(prices, 1.25)


def gross(prices):
    return pc.call_function("with_tax", [pa.array(prices)]).to_pylist()


def main():
    doc = {"summary": "Add tax", "description": "Add sales tax to prices."}
    pc.register_scalar_function(with_tax, "with_tax", doc, {"prices": pa.float64()}, pa.float64())
    print(gross([4.0]))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(gross, [8.0, None, 10.0]).result())


if __name__ == "__main__":
    main()

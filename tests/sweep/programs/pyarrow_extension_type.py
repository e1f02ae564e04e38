"""A registered extension type is recognized in a stream that a worker reads."""
# needs: pyarrow

from multiprocessing import Pool

import pyarrow as pa


class MoneyType(pa.ExtensionType):
    def __init__(self, currency):
        self.currency = currency
        super().__init__(pa.int64(), "shop.money")

    def __arrow_ext_serialize__(self):
        return self.currency.encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(serialized.decode())


pa.register_extension_type(MoneyType("EUR"))


def describe(payload):
    prices = pa.ipc.open_stream(payload).read_next_batch().column("price")
    return prices.type.extension_name, prices.type.currency, prices.storage.to_pylist()


if __name__ == "__main__":
    prices = pa.ExtensionArray.from_storage(MoneyType("NOK"), pa.array([1250, 990]))
    batch = pa.record_batch({"price": prices})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    with Pool(1) as pool:
        print(pool.apply(describe, (sink.getvalue().to_pybytes(),)))

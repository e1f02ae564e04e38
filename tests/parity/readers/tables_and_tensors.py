"""Arrow, Parquet and safetensors readers work after a chdir, in a worker and in its own worker."""

# needs: pyarrow, safetensors
import multiprocessing
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import safe_open
from safetensors.numpy import save_file


def write_files():
    table = pa.table({"x": [1, 2, 3], "name": ["a", "b", "a"]})
    pq.write_table(table, "a.parquet")
    for name, make in (("a.arrow", pa.ipc.new_file), ("a.arrows", pa.ipc.new_stream)):
        with make(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=1)
    save_file({"weights": np.arange(3)}, "a.safetensors", {"made": "here"})


def run(target):
    worker = multiprocessing.Process(target=target)
    worker.start()
    worker.join()
    print("exit code", worker.exitcode, flush=True)


def main():
    write_files()
    rows = pq.ParquetFile("a.parquet", read_dictionary=["name"])
    on_file = pq.ParquetFile(pa.OSFile("a.parquet"))
    mapped = pa.memory_map("a.arrow")
    batches, tensors = pa.ipc.open_file(mapped), safe_open("a.safetensors", framework="np")
    streams = [pa.ipc.open_stream(source) for source in ("a.arrows", pa.memory_map("a.arrows"))]
    for stream in streams:
        stream.read_next_batch()
    mapped.seek(2)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")

    def work():
        print(rows.read(use_threads=False).schema.field("name").type, type(rows) is pq.ParquetFile)
        print(isinstance(mapped, pa.MemoryMappedFile), mapped.tell(), mapped.read(3))
        print(isinstance(tensors, safe_open), tensors.metadata(), flush=True)
        run(work_further)

    def work_further():
        print(rows.metadata.num_rows, on_file.read(use_threads=False)["x"].to_pylist())
        print(batches.get_batch(2).to_pydict(), pa.ipc.open_file(mapped).num_record_batches)
        print([[batch["x"][0].as_py() for batch in stream] for stream in streams])
        with tensors as entered:
            print(entered.get_tensor("weights"))

    run(work)


if __name__ == "__main__":
    main()

# needs: onnxruntime, onnx
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from concurrent.futures import ProcessPoolExecutor
import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper


class Detector:
    def __init__(self, path):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, i):
        return self.session.run(None, {"x": np.array([i, -i], "float32")})[0].tolist()


def work(i):
    return detector(i)


def main():
    global detector
    ort.disable_telemetry_events()
    graph = helper.make_graph(
        [helper.make_node("Relu", ["x"], ["y"])],
        "relu",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [2])],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        "m.onnx",
    )
    detector = Detector("m.onnx")
    with ProcessPoolExecutor(2) as executor:
        print(list(executor.map(work, range(1, 4))))


if __name__ == "__main__":
    main()

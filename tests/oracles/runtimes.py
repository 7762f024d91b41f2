"""Runs the bytes of a file in its own runtime. Each function yields the outputs of some runs."""

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

KERNELS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


def in_litert(data, batches, outputs=None):
    """With and without XNNPACK, resized for each batch in turn, and invoked twice on it."""
    for kernels in KERNELS:
        interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        for index, arrays in enumerate(batches):
            pairs = list(zip(interpreter.get_input_details(), arrays, strict=True))
            for details, x in pairs:
                interpreter.resize_tensor_input(details["index"], x.shape, strict=True)
            interpreter.allocate_tensors()
            for _ in range(2):
                for details, x in pairs:
                    interpreter.set_tensor(details["index"], x.astype(details["dtype"]))
                interpreter.invoke()
                ends = interpreter.get_output_details()
                yield index, [interpreter.get_tensor(details["index"]) for details in ends]


def in_onnx_runtime(data, batches, outputs=None):
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(data, options)
    names = [x.name for x in session.get_inputs()]
    for index, arrays in enumerate(batches):
        yield index, session.run(None, dict(zip(names, arrays, strict=True)))


def in_tensorflow(data, batches, outputs=None):
    v1 = tf.compat.v1
    graph_def = v1.GraphDef.FromString(data)
    names = [f"{node.name}:0" for node in graph_def.node if node.op == "Placeholder"]
    listed = graph_def.node[0].attr["_slimnet_output"]
    outputs = outputs or [name.decode() for name in listed.list.s or [listed.s]]
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    with v1.Session(graph=tf.Graph(), config=config) as session:
        v1.import_graph_def(graph_def, name="")
        for index, arrays in enumerate(batches):
            feeds = dict(zip(names, arrays, strict=True))
            yield index, session.run([f"{name}:0" for name in outputs], feeds)


RUNTIMES = {".tflite": in_litert, ".onnx": in_onnx_runtime, ".pb": in_tensorflow}


def assert_runs_as_predict(model, x, path, rtol=1e-4, atol=1e-5):
    """Export a model, and run it on one example and then on all."""
    model.export(path)
    batches = [[x[:1]], [x]]
    for index, (y,) in RUNTIMES[path.suffix](path.read_bytes(), batches):
        expected = model.predict(*batches[index])
        assert y.shape == expected.shape
        np.testing.assert_allclose(y, expected, rtol, atol)

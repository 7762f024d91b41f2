"""LiteRT and ONNX Runtime, each in a process that holds only itself. Another writes its file."""

import importlib
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def _write(module, network):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    return importlib.import_module(f"benchmarks.peers.{module}").exported(network)


def _file_from(module, network):
    with ProcessPoolExecutor(1, get_context("spawn")) as writer:
        return writer.submit(_write, module, network).result()


def infer_in_litert(network, threads):
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(model_content=_file_from("for_tensorflow", network), num_threads=threads)
    runtime.allocate_tensors()
    ends = runtime.get_input_details() + runtime.get_output_details()
    (first, last), example = (details["index"] for details in ends), network.batch(1)[0]

    def predict():
        runtime.set_tensor(first, example)
        runtime.invoke()
        return runtime.get_tensor(last)

    return predict


def infer_in_onnxruntime(network, threads):
    from onnxruntime import InferenceSession, SessionOptions

    settings, feeds = SessionOptions(), {"input": network.batch(1)[0]}
    settings.intra_op_num_threads = threads
    runtime = InferenceSession(_file_from("for_torch", network), settings)
    return lambda: runtime.run(None, feeds)

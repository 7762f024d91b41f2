"""LiteRT and ONNX Runtime, each in a process that holds only itself. Another writes its file."""

import importlib
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np


def _write(module, function, network):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    return getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)(network)


def file_from(module, function, network):
    with ProcessPoolExecutor(1, get_context("spawn")) as writer:
        return writer.submit(_write, module, function, network).result()


def interpreting(runtime, network):
    """Return a function that runs an interpreter on one example, of floats or of bytes."""
    runtime.allocate_tensors()
    ends = runtime.get_input_details() + runtime.get_output_details()
    (first, last), example = (details["index"] for details in ends), network.batch(1)[0]
    if ends[0]["dtype"] is np.int8:
        scale, zero_point = ends[0]["quantization"]
        example = np.clip(example / scale + zero_point, -128, 127).astype(np.int8)

    def predict():
        runtime.set_tensor(first, example)
        runtime.invoke()
        return runtime.get_tensor(last)

    return predict


def infer_in_litert(network, threads, writer="exported"):
    from ai_edge_litert.interpreter import Interpreter

    content = file_from("for_tensorflow", writer, network)
    return interpreting(Interpreter(model_content=content, num_threads=threads), network)


def infer_in_onnxruntime(network, threads, writer="exported"):
    from onnxruntime import InferenceSession, SessionOptions

    settings, feeds = SessionOptions(), {"input": network.batch(1)[0]}
    settings.intra_op_num_threads = threads
    runtime = InferenceSession(file_from("for_torch", writer, network), settings)
    return lambda: runtime.run(None, feeds)


int8_in_litert = partial(infer_in_litert, writer="quantized")
int8_in_onnxruntime = partial(infer_in_onnxruntime, writer="quantized")

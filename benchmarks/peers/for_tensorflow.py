"""TensorFlow's graph mode with tf_slim, and LiteRT on what its converter makes of that."""

import importlib
import os
import sys

from benchmarks import graphs


def _modules():
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    api = importlib.import_module("tensorflow.compat.v1")
    # tf_slim's layers come from tf_keras, which keeps them elsewhere than TensorFlow asks.
    legacy = "legacy_tf_layers"
    sys.modules[f"tf_keras.{legacy}"] = importlib.import_module(f"tf_keras.src.{legacy}")
    api.disable_eager_execution()
    return api, importlib.import_module("tf_slim")


def train(network, threads):
    return graphs.loss_of(graphs.training_step(network, threads, *_modules()))


def infer_in_litert(network, threads):
    from ai_edge_litert.interpreter import Interpreter

    api, slim = _modules()
    session, logits, feeds = graphs.prediction(network, threads, api, slim)
    ((x, example),) = feeds.items()
    flatbuffer = api.lite.TFLiteConverter.from_session(session, [x], [logits]).convert()
    runtime = Interpreter(model_content=flatbuffer, num_threads=threads)
    runtime.allocate_tensors()
    ends = runtime.get_input_details() + runtime.get_output_details()
    first, last = (details["index"] for details in ends)

    def predict():
        runtime.set_tensor(first, example)
        runtime.invoke()
        return runtime.get_tensor(last)

    return predict

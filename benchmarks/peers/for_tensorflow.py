"""TensorFlow's graph mode with tf_slim, and what its converter makes of that for LiteRT."""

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


def exported(network):
    api, slim = _modules()
    session, logits, feeds = graphs.prediction(network, 1, api, slim)
    return api.lite.TFLiteConverter.from_session(session, list(feeds), [logits]).convert()


def quantized(network):
    return graphs.int8_file(network, *_modules())

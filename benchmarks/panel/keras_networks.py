"""Trains the panel's Keras networks, and writes their files.

This is Keras 2, whose batch norms reach an ONNX file as batch norms. Each function returns the
weights in the order and the layout of its namesake in `torch_networks`.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

from benchmarks.panel.data import Split
from benchmarks.quality_tasks import BATCH_SIZE

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)


def _trained(stack: list, x: np.ndarray, y: np.ndarray, epochs: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * math.ceil(len(x) / BATCH_SIZE))
    loss = "mse" if y.dtype.kind == "f" else "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=32)
    model.fit(x, y, BATCH_SIZE, epochs, verbose=0)
    return model


def _for_torch(model: keras.Model) -> list[np.ndarray]:
    return [np.moveaxis(w, (-1, -2), (0, 1)) if w.ndim > 1 else w for w in model.get_weights()]


def _write_tflite(model: keras.Model, path: Path) -> None:
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def watch(data: Split, path: Path) -> list[np.ndarray]:
    stack = []
    for width in (32, 64, 96, 96):
        stack += [layers.Conv1D(width, 5, padding="same"), layers.BatchNormalization(momentum=0.9)]
        stack += [layers.ReLU(), layers.MaxPool1D()]
    stack += [layers.GlobalAveragePooling1D(), layers.Dropout(0.3), layers.Dense(64, "relu")]
    model = _trained([*stack, layers.Dense(7, "softmax")], data.x, data.y, 6)
    _write_tflite(model, path)
    return _for_torch(model)


def borehole(data: Split, path: Path) -> list[np.ndarray]:
    """Train on standardized numbers, and then fold their units into the first and last layers."""
    (x_mean, x_scale), (y_mean, y_scale) = (
        (a.mean(0, np.float64), a.std(0, np.float64)) for a in (data.x, data.y)
    )
    stack = [*(layers.Dense(128, "relu") for _ in range(3)), layers.Dense(4)]
    model = _trained(stack, (data.x - x_mean) / x_scale, (data.y - y_mean) / y_scale, 30)
    weights = [1 / x_scale, -x_mean / x_scale, *_for_torch(model), y_scale, y_mean]
    kernel, bias = stack[0].get_weights()
    stack[0].set_weights([kernel / x_scale[:, None], bias - (x_mean / x_scale) @ kernel])
    kernel, bias = stack[-1].get_weights()
    stack[-1].set_weights([kernel * y_scale, bias * y_scale + y_mean])
    _write_tflite(model, path)
    return weights


def normed(data: Split, path: Path) -> list[np.ndarray]:
    """Put each batch norm after its activation, where no exporter can fold it."""
    import tf2onnx

    stack = []
    for width in (24, 48, 64, 96):
        stack += [layers.Conv2D(width, 3, padding="same", activation="relu")]
        stack += [layers.BatchNormalization(momentum=0.9), layers.MaxPool2D()]
    stack[-1:] = [layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax")]
    model = _trained(stack, data.x, data.y, 3)
    signature = [tf.TensorSpec(model.input_shape, name="pixels")]
    tf2onnx.convert.from_function(tf.function(model), signature, output_path=str(path))
    return _for_torch(model)

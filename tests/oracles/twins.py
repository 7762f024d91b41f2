"""Builds one function with slimnet and with TensorFlow and TF-Slim, and compares the two graphs."""

import os
import sys

import numpy as np

import slimnet as sn

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")

import tensorflow.compat.v1 as tf
import tf_keras.src.legacy_tf_layers as legacy_layers

# TensorFlow looks for the layers that TF-Slim needs under this name.
sys.modules.setdefault("tf_keras.legacy_tf_layers", legacy_layers)

import tf_slim  # noqa: E402
from tensorflow.python.framework import ops  # noqa: E402
from tensorflow.python.ops import control_flow_ops  # noqa: E402

# TF-Slim still looks for these where older versions of TensorFlow had them.
ops.Tensor, control_flow_ops.cond = tf.Tensor, tf.cond

LIBRARIES = [(sn, sn.slim), (tf, tf_slim)]
COLLECTIONS = ["variables", "trainable_variables", "model_variables", "mine"]


def start_value(variable, rng):
    sizes = variable.shape.as_list()
    if "local_step" in variable.name:
        return np.zeros(sizes)
    if "variance" in variable.name or "gamma" in variable.name:
        return rng.uniform(0.5, 1.5, sizes)
    fan_in = np.prod(sizes[:-1]) if len(sizes) > 1 else 100
    return rng.standard_normal(sizes, np.float32) * np.float32(fan_in**-0.5)


def observe(library, slim, build, arrays, trains):
    """Return the names in a graph, and the numbers that two steps of it give."""
    with library.Graph().as_default():
        feeds = {
            library.placeholder(x.dtype, [None, *x.shape[1:]] if x.ndim else []): x for x in arrays
        }
        result = build(library, slim, *feeds)
        outputs = dict(result) if isinstance(result, dict) else {"output": result}
        names = {
            key: [(v.name, v.shape.as_list(), v.dtype.base_dtype.name) for v in variables]
            for key in COLLECTIONS
            for variables in [library.get_collection(key)]
        }
        names["outputs"] = list(outputs)
        names["ends"] = list(slim.utils.convert_collection_to_dict("ends"))
        names["shapes"] = [y.shape.as_list()[1:] for y in outputs.values() if trains]
        updates = library.get_collection("update_ops")
        penalties = library.get_collection("regularization_losses")
        names["counts"] = [len(updates), len(penalties), len(library.get_collection("losses"))]
        fetches = dict(outputs, penalty=library.add_n([library.constant(0.0), *penalties]))
        if trains:
            loss = library.add_n([library.reduce_sum(library.tanh(y)) for y in outputs.values()])
            sources = [x for x in feeds if x.dtype.is_floating][:1] + library.trainable_variables()
            grads = library.gradients(loss, sources)
            fetches |= {f"gradient {i}": g for i, g in enumerate(grads) if g is not None}
        variables, rng = library.global_variables(), np.random.default_rng(0)
        with library.Session() as session:
            values = {v.name: start_value(v, rng) for v in sorted(variables, key=lambda v: v.name)}
            if library is sn:
                for variable in variables:
                    variable.load(values[variable.name])
            else:
                starts = {v.initializer.inputs[1]: values[v.name] for v in variables}
                session.run([v.initializer for v in variables], starts)
            numbers = session.run(fetches, feeds)
            if trains:
                session.run([outputs, updates], feeds)
                numbers |= session.run({v.name: v for v in variables})
    return names, numbers


def compare(build, *arrays, trains=True, tolerance=2e-5):
    """Assert that ``build(library, slim, *inputs)`` has the same names and numbers in both."""
    arrays = [np.asarray(array) for array in arrays]
    (names, numbers), (wanted_names, wanted) = (
        observe(library, slim, build, arrays, trains) for library, slim in LIBRARIES
    )
    for key, value in wanted_names.items():
        assert names[key] == value, f"{key}: {names[key]} != {value}"
    assert numbers.keys() == wanted.keys()
    for key, value in wanted.items():
        assert np.shape(numbers[key]) == np.shape(value), key
        assert np.isfinite(value).all(), key
        limit = tolerance * max(np.abs(value).max(initial=0), 1 if trains else 0)
        np.testing.assert_allclose(numbers[key], value, rtol=0, atol=limit, err_msg=key)

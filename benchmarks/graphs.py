"""The networks as graphs. `api` and `slim` are slimnet's modules, or TensorFlow's and tf_slim."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import slimnet
from benchmarks import networks
from benchmarks.networks import Gru, Layer, Lstm, Network

# Exchanges the axes of the steps and of the heads.
_SWAP = (0, 2, 1, 3)


def _recurrent(layer: Lstm | Gru, x: Any, api: Any) -> Any:
    """Take a tensor, or the steps that an earlier recurrent layer gave."""
    if isinstance(layer, Gru):
        cell = api.nn.rnn_cell.GRUCell(layer.units)
    else:
        cell = api.nn.rnn_cell.LSTMCell(layer.units, layer.peepholes, num_proj=layer.projection)
    steps = x if isinstance(x, list) else api.unstack(x, axis=1)
    with api.variable_scope(None, type(layer).__name__.lower()):
        outputs, _ = api.nn.static_rnn(cell, steps, dtype=steps[0].dtype)
    return outputs[-1] if layer.is_last else outputs


def _attention(x: Any, heads: int, api: Any, slim: Any) -> Any:
    if api is slimnet:
        return slim.multi_head_attention(x, heads)
    _, length, width = x.shape.as_list()
    queries, keys, values = (
        api.transpose(
            api.reshape(slim.linear(x, width), [-1, length, heads, width // heads]), _SWAP
        )
        for _ in range(3)
    )
    scores = api.matmul(queries, keys, transpose_b=True) * (heads / width) ** 0.5
    mixed = api.transpose(api.matmul(api.nn.softmax(scores), values), _SWAP)
    return slim.linear(api.reshape(mixed, [-1, length, width]), width)


def forward(
    layers: list[Layer], x: Any, training: bool = True, api: Any = slimnet, slim: Any = None
) -> Any:
    """Apply layers to a tensor."""
    slim = slim or api.slim
    through = partial(forward, training=training, api=api, slim=slim)
    for layer in layers:
        activation = api.nn.relu if getattr(layer, "relu", False) else None
        match layer:
            case networks.Dense(width):
                x = slim.fully_connected(x, width, activation)
            case networks.Conv(width, taps, stride, _, dilation):
                x = (slim.convolution if width else slim.separable_conv2d)(
                    x, width, taps, stride=stride, rate=dilation, activation_fn=activation,
                    normalizer_fn=slim.batch_norm,
                    normalizer_params={"scale": True, "decay": 0.9, "is_training": training},
                )  # fmt: skip
            case networks.Residual(main, shortcut):
                x = through(main, x) + through(shortcut, x)
                x = activation(x) if activation else x
            case networks.Gate(inner):
                x *= api.sigmoid(through(inner, x))[:, None, None, :]
            case networks.Coarser(inner):
                coarse = through(inner, slim.max_pool2d(x, 2))
                fine = api.image.resize_nearest_neighbor(coarse, x.shape.as_list()[1:3])
                x = api.concat([fine, x], 3)
            case networks.Activation("gelu") if api is not slimnet:
                # TensorFlow 1 has no name for it, and LiteRT's converter knows only this spelling.
                x = importlib.import_module("tensorflow").nn.gelu(x)
            case networks.Activation(name):
                x = getattr(api.nn, name)(x)
            case networks.LayerNorm():
                x = slim.layer_norm(x, begin_norm_axis=2)
            case networks.SelfAttention(heads):
                x = _attention(x, heads, api, slim)
            case networks.MeanPool():
                x = api.reduce_mean(x, axis=tuple(range(1, len(x.shape) - 1)))
            case _:
                x = _recurrent(layer, x, api)
    return x


class Run(NamedTuple):
    """A session and one request to it."""

    session: Any
    fetches: Any
    feeds: dict[Any, Any]

    def __call__(self) -> Any:
        return self.session.run(self.fetches, self.feeds)


def _session(api: Any, threads: int) -> Any:
    config = api.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    session = api.Session(config=config)
    session.run(api.global_variables_initializer())
    return session


def training_step(
    network: Network, threads: int, api: Any = slimnet, slim: Any = None, device: str | None = None
) -> Run:
    """Return a step of clipped momentum descent, whose first result is the loss."""
    examples, classes = network.batch()
    with api.Graph().as_default(), api.device(device):
        x, y = api.placeholder("float32", examples.shape), api.placeholder("int64", classes.shape)
        logits = forward(network.layers, x, True, api, slim)
        loss = api.reduce_mean(
            api.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits)
        )
        optimizer = api.train.MomentumOptimizer(networks.LEARNING_RATE, networks.MOMENTUM)
        grads, variables = zip(*optimizer.compute_gradients(loss), strict=True)
        clipped, _ = api.clip_by_global_norm(grads, networks.CLIP_NORM)
        descend = optimizer.apply_gradients(zip(clipped, variables, strict=True))
        step = api.group(descend, *api.get_collection(api.GraphKeys.UPDATE_OPS))
        return Run(_session(api, threads), [loss, step], {x: examples, y: classes})


def prediction(network: Network, threads: int, api: Any = slimnet, slim: Any = None) -> Run:
    """Return the inference of one example."""
    example, _ = network.batch(1)
    with api.Graph().as_default():
        x = api.placeholder("float32", example.shape)
        logits = forward(network.layers, x, False, api, slim)
        return Run(_session(api, threads), logits, {x: example})


def int8_file(network: Network, api: Any = slimnet, slim: Any = None) -> bytes:
    """Return the inference of one example as a fully integer ``.tflite`` file."""
    session, logits, feeds = prediction(network, 1, api, slim)
    converter = api.lite.TFLiteConverter.from_session(session, list(feeds), [logits])
    converter.optimizations = [api.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in network.batch(8)[0])
    converter.target_spec.supported_ops = [api.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = api.int8
    return converter.convert()


def loss_of(step: Run) -> Callable[[], float]:
    """Return the step as a function that gives its loss."""
    session, fetches, feeds = step
    return lambda: float(session.run(fetches, feeds)[0])

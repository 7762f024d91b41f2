"""The networks as graphs. `api` and `slim` are slimnet's modules, or TensorFlow's and tf_slim."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import slimnet
from benchmarks import networks
from benchmarks.networks import Conv, Dense, Layer, Lstm, Network, Residual


def _lstm(layer: Lstm, x: Any, api: Any) -> Any:
    """Take a tensor, or the steps that an earlier LSTM gave."""
    cell = api.nn.rnn_cell.LSTMCell(layer.units, layer.peepholes, num_proj=layer.projection)
    steps = x if isinstance(x, list) else api.unstack(x, axis=1)
    with api.variable_scope(None, "lstm"):
        outputs, _ = api.nn.static_rnn(cell, steps, dtype="float32")
    return outputs[-1] if layer.is_last else outputs


def forward(
    layers: list[Layer], x: Any, training: bool = True, api: Any = slimnet, slim: Any = None
) -> Any:
    """Apply layers to a tensor."""
    slim = slim or api.slim
    norm = {"scale": True, "decay": 0.9, "is_training": training}
    for layer in layers:
        if isinstance(layer, Residual):
            x = api.nn.relu(api.add(*(forward(part, x, training, api, slim) for part in layer)))
        elif isinstance(layer, Dense):
            x = slim.fully_connected(x, layer.width, api.nn.relu if layer.relu else None)
        elif isinstance(layer, Lstm):
            x = _lstm(layer, x, api)
        elif isinstance(layer, Conv):
            x = (slim.conv2d if layer.width else slim.separable_conv2d)(
                x,
                layer.width,
                layer.taps,
                stride=layer.stride,
                activation_fn=api.nn.relu if layer.relu else None,
                normalizer_fn=slim.batch_norm,
                normalizer_params=norm,
            )
        else:
            x = api.reduce_mean(x, axis=(1, 2))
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


def loss_of(step: Run) -> Callable[[], float]:
    """Return the step as a function that gives its loss."""
    session, fetches, feeds = step
    return lambda: float(session.run(fetches, feeds)[0])

"""Networks for those who write none: the estimators' and the command line's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from slimnet._graph.operation import Tensor
from slimnet._layers.convolution import convolution1d, convolution2d
from slimnet._layers.core import flatten, fully_connected
from slimnet._layers.lstm_cells import LSTMCell
from slimnet._layers.normalization import batch_norm
from slimnet._layers.rnn import dynamic_rnn
from slimnet._model.fitting.default_optimizer import PEAK_RATE
from slimnet._ops.activations import relu
from slimnet._ops.families import known_sizes
from slimnet._ops.reductions import reduce_mean
from slimnet._ops.shaping import reshape
from slimnet._variables.initializers import RandomUniform
from slimnet._variables.regularizers import l2_regularizer

Activation = Callable[[Tensor], Tensor] | None

_STEPS_AT_RATE = 1500
_TAPS = 7
# Up to so many pixels, the last layer reads each, and so knows where things are in the image.
_MOST_FLATTENED_PIXELS = 64


def logits_shape(n_classes: Sequence[int]) -> tuple[int, ...]:
    """Return the outputs for targets with so many classes. Some pad their rows with unused ones."""
    return (n_classes[0],) if len(n_classes) == 1 else (len(n_classes), max(n_classes))


def epochs_for(n_steps: float, n_examples: int, batch_size: int) -> int:
    """Return the fewest epochs that take so many steps."""
    return math.ceil(n_steps / math.ceil(n_examples / batch_size))


def mlp_rate(epochs: int, n_examples: int, batch_size: int, is_noisy: bool = False) -> float | None:
    """Return the peak rate for a new `mlp`, or None for the usual one.

    Each noisy step may push a unit out of the data's reach, where the penalty finishes it off. At
    the usual rate, 25,000 steps leave five of a hundred, so a long run takes smaller ones. Noisy
    data bears smaller still, since it has no fine detail that large steps would be needed to find.
    """
    n_steps = epochs * math.ceil(n_examples / batch_size)
    if n_steps <= _STEPS_AT_RATE:
        return None
    return PEAK_RATE * math.pow(_STEPS_AT_RATE / n_steps, 0.75 if is_noisy else 0.5)


def _head(x: Tensor, shape: tuple[int, ...], alpha: float = 0.0) -> Tensor:
    penalty = l2_regularizer(alpha) if alpha else None
    y: Tensor = fully_connected(
        x, math.prod(shape), None, weights_regularizer=penalty, scope="outputs"
    )
    return y if len(shape) == 1 else reshape(y, [-1, *shape])


def mlp(
    x: Tensor,
    widths: Sequence[int],
    output_shape: tuple[int, ...],
    activation: Activation = relu,
    alpha: float = 0.0,
) -> Tensor:
    """Apply dense layers. Half of `alpha` times the sum of their squared weights is a penalty."""
    x = x if len(x.shape) == 2 else flatten(x)
    penalty = l2_regularizer(alpha) if alpha else None
    for index, width in enumerate(widths, start=1):
        # With biases of zero, every unit of a network with few inputs would bend at the origin.
        reach = math.sqrt(6 / (known_sizes(x)[1] + width))
        x = fully_connected(
            x, width, activation, weights_regularizer=penalty,
            biases_initializer=RandomUniform(-reach, reach), scope=f"hidden{index}",
        )  # fmt: skip
    return _head(x, output_shape, alpha)


def cnn(x: Tensor, widths: Sequence[int], output_shape: tuple[int, ...]) -> Tensor:
    """Apply 3×3 convolutions with batch norm. Each but the first halves a large enough image."""
    for index, width in enumerate(widths, start=1):
        stride = [2 if index > 1 and size > 4 else 1 for size in known_sizes(x)[1:3]]
        x = convolution2d(
            x, width, 3, stride, normalizer_fn=batch_norm, normalizer_params={"scale": True},
            scope=f"conv{index}",
        )  # fmt: skip
    is_small = math.prod(known_sizes(x)[1:3]) <= _MOST_FLATTENED_PIXELS
    return _head(flatten(x) if is_small else reduce_mean(x, [1, 2]), output_shape)


def cnn1d(x: Tensor, widths: Sequence[int], output_shape: tuple[int, ...]) -> Tensor:
    """Apply convolutions with batch norm along ``[batch, steps, features]``, and take the mean."""
    for index, width in enumerate(widths, start=1):
        stride = 2 if index > 1 and known_sizes(x)[1] > 4 else 1
        x = convolution1d(
            x, width, _TAPS, stride, normalizer_fn=batch_norm, normalizer_params={"scale": True},
            scope=f"conv{index}",
        )  # fmt: skip
    return _head(reduce_mean(x, 1), output_shape)


def lstm(x: Tensor, widths: Sequence[int], output_shape: tuple[int, ...]) -> Tensor:
    """Apply LSTM layers to ``[batch, steps, features]``, and read the last step."""
    for index, width in enumerate(widths, start=1):
        x, _ = dynamic_rnn(LSTMCell(width), x, dtype=x.dtype, scope=f"lstm{index}")
    return _head(x[:, -1], output_shape)

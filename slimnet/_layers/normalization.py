"""Batch and layer normalization with learned scales and offsets."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import add_to_collections, control_dependencies
from slimnet._layers import utils
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import ONES, ZEROS, Activation, check_data_format, open_layer
from slimnet._ops import norm, reductions, shaping, sources, unary
from slimnet._ops.layer_norm import LayerNorm
from slimnet._variables.moving_average import assign_moving_average
from slimnet._variables.scope import get_variable_scope, no_regularizer


@add_arg_scope
def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Activation = None,
    param_initializers: dict[str, Any] | None = None,
    param_regularizers: dict[str, Any] | None = None,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: float = 0.99,
    adjustment: Any = None,
) -> Tensor:
    """Normalize each channel: by the batch's statistics in training, by moving ones otherwise.

    Parameters
    ----------
    inputs : Tensor
        Of rank 2 or more, with the channels last.
    decay : float or Tensor
        How much of the moving statistics each update keeps.
    center, scale : bool
        Whether to learn an offset ``beta`` and a factor ``gamma``.
    epsilon : float
        Added to the variance.
    param_initializers, param_regularizers : dict, optional
        By the names ``beta`` and ``gamma``, and for initializers ``moving_mean`` and
        ``moving_variance``.
    updates_collections : str, list of str, or None
        Where the updates of the moving statistics go; a training step must run them. With None
        they run whenever the output is computed.
    is_training : bool or Tensor
    batch_weights : Tensor, optional
        How much each example counts in the statistics.
    fused : bool, optional
        As in TensorFlow, the moving variance of a fused layer of rank 2 or 4 has Bessel's
        correction, and its `epsilon` is at least 1.001e-5. The speed is the same.
    zero_debias_moving_mean : bool
        Whether to divide the moving mean's start at zero out of it.
    renorm, renorm_clipping, renorm_decay, adjustment
        Batch renormalization and adjustments are not supported.
    activation_fn, reuse, variables_collections, outputs_collections, trainable, data_format, scope
        As for `conv2d`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> y = sn.slim.batch_norm([[10.0], [30.0]])
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     session.run(y).round(3).ravel()
    array([-1.,  1.], dtype=float32)
    """
    check_data_format(data_format)
    if renorm or adjustment is not None:
        raise ValueError("batch_norm: `renorm` and `adjustment` are not supported")
    starts = {"beta": ZEROS, "gamma": ONES, "moving_mean": ZEROS, "moving_variance": ONES}
    starts |= param_initializers or {}
    x = convert_to_tensor(inputs)
    is_fused = fused in (None, True) and x.shape.rank in (2, 4) and batch_weights is None
    # Slim hands the usual case to a Keras layer, which creates gamma first and freezes its
    # statistics with its weights.
    is_usual = updates_collections == GraphKeys.UPDATE_OPS and batch_weights is None
    is_usual &= not zero_debias_moving_mean and not (is_fused and x.shape.rank == 2)
    collections = variables_collections, outputs_collections
    with open_layer(
        x, scope, "BatchNorm", reuse, *collections, trainable, adopts=is_usual or not is_fused
    ) as layer:
        shape = [layer.n_inputs()]
        learned = {
            name: layer.variable(name, shape, starts[name], (param_regularizers or {}).get(name))
            for name in (("gamma", "beta") if is_usual else ("beta", "gamma"))
            if (scale if name == "gamma" else center)
        }
        gamma = learned["gamma"] if scale else sources.ones(shape, x.dtype)
        beta = learned["beta"] if center else sources.zeros(shape, x.dtype)
        get_variable_scope().set_partitioner(None)
        moving = [
            layer.variable(name, shape, starts[name], no_regularizer, trainable=False)
            for name in ("moving_mean", "moving_variance")
        ]
        epsilon = float(np.float32(max(epsilon, 1.001e-5) if is_fused else epsilon))
        if not epsilon >= 0:
            raise ValueError(f"{layer.name}: epsilon cannot be negative, but is {epsilon}")

        def normalize(training: bool) -> list[Tensor]:
            """Return the result, and the mean and variance to move toward."""
            if training and batch_weights is not None:
                mean, variance = _weighted_moments(x, batch_weights)
                y = norm.batch_normalization(x, mean, variance, beta, gamma, epsilon)
                return [y, mean, variance]
            outputs = norm.FusedBatchNormV3.create(
                x, gamma, beta, *moving, epsilon=epsilon, is_training=training
            ).outputs
            return [outputs[0], outputs[1], outputs[2 if is_fused else 4]]

        y, mean, variance = utils.smart_cond(
            is_training, lambda: normalize(True), lambda: normalize(False)
        )

        def update() -> list[Tensor]:
            return [
                assign_moving_average(moving[0], mean, decay, zero_debias_moving_mean),
                assign_moving_average(moving[1], variance, decay, zero_debias=False),
            ]

        if utils.constant_value(is_training) not in (False, 0) and (trainable or not is_usual):
            updates = utils.smart_cond(is_training, update, lambda: moving)
            if updates_collections is None:
                with control_dependencies(updates):
                    y = sources.identity(y)
            else:
                for tensor in updates:
                    add_to_collections(updates_collections, tensor)
        return layer.output(y, activation_fn)


def _weighted_moments(x: Tensor, batch_weights: Any) -> tuple[Tensor, Tensor]:
    weights = convert_to_tensor(batch_weights, x.dtype)
    x.shape[:1].assert_is_compatible_with(weights.shape)
    axes = list(range(len(x.shape) - 1))
    shares = shaping.reshape(weights / reductions.reduce_mean(weights), [-1] + [1] * len(axes))
    mean = reductions.reduce_mean(shares * x, axes)
    return mean, reductions.reduce_mean(shares * unary.square(x - mean), axes)


@add_arg_scope
def layer_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    activation_fn: Activation = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> Tensor:
    """Normalize each example by its own mean and variance.

    Parameters
    ----------
    inputs : Tensor
    begin_norm_axis : int
        The statistics are taken over this axis and those after it.
    begin_params_axis : int
        ``beta`` and ``gamma`` have the shape of this axis and those after it.
    center, scale, activation_fn, reuse, trainable, scope
        As for `batch_norm`, like the collections.

    Examples
    --------
    >>> y = sn.slim.layer_norm([[10.0, 30.0]], center=False, scale=False)
    >>> sn.Session().run(y).round(3)
    array([[-1.,  1.]], dtype=float32)
    """
    with open_layer(
        inputs, scope, "LayerNorm", reuse, variables_collections, outputs_collections, trainable
    ) as layer:
        x, rank = layer.x, layer.x.shape.rank
        if rank is None:
            raise ValueError(f"{layer.name}: the input {x.name} has undefined rank")
        if not (-rank <= begin_norm_axis < rank and -rank <= begin_params_axis < rank):
            raise ValueError(
                f"{layer.name}: begin_params_axis ({begin_params_axis}) and begin_norm_axis "
                f"({begin_norm_axis}) must be < rank(inputs) ({rank})"
            )
        shape = x.shape.as_list()[begin_params_axis:]
        beta = layer.variable("beta", shape, ZEROS) if center else None
        gamma = layer.variable("gamma", shape, ONES) if scale else None
        axis = begin_norm_axis % rank - rank
        if len(shape) <= -axis:
            vectors = 1 if gamma is None else gamma, 0 if beta is None else beta
            y = LayerNorm.apply(x, *vectors, 1e-12, axis=axis)
        else:
            y = LayerNorm.apply(x, 1, 0, 1e-12, axis=axis)
            y = y if gamma is None else y * gamma
            y = y if beta is None else y + beta
        return layer.output(y, activation_fn)


@add_arg_scope
def unit_norm(inputs: Any, dim: int, epsilon: float = 1e-7, scope: Any = None) -> Tensor:
    """Divide by ``sqrt(epsilon + sum of squares)`` along the axis `dim`.

    Examples
    --------
    >>> sn.Session().run(sn.slim.unit_norm([[0.0, 4.0]], 1))
    array([[0., 1.]], dtype=float32)
    """
    with open_layer(inputs, scope, "UnitNorm") as layer:
        x = layer.x
        if not 0 <= dim < len(x.shape):
            raise ValueError(f"{layer.name}: dim must be from 0 to below {len(x.shape)}, not {dim}")
        return x / unary.sqrt(epsilon + reductions.reduce_sum(unary.square(x), dim, True))

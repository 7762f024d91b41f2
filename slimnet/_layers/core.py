"""The layers with no window and no statistics: dense ones, dropout and reshaping."""

from __future__ import annotations

import functools
from typing import Any

from slimnet._base import shapes
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._layers import utils
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import (
    XAVIER,
    ZEROS,
    Activation,
    Normalizer,
    check_data_format,
    open_layer,
    size_along,
    times_weights,
)
from slimnet._ops import activations, arithmetic, random, reductions, shaping, slicing, sources
from slimnet._ops import softmax as softmax_ops


@add_arg_scope
def fully_connected(
    inputs: Any,
    num_outputs: int,
    activation_fn: Activation = activations.relu,
    normalizer_fn: Normalizer = None,
    normalizer_params: dict[str, Any] | None = None,
    weights_initializer: Any = XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """Multiply the last axis by learned weights, then normalize or add biases, then activate.

    Parameters
    ----------
    inputs : Tensor
        Of rank 2 or more. The size of its last axis must be known.
    num_outputs : int
    activation_fn : function or None
    normalizer_fn : function, optional
        Such as `batch_norm`. It takes the place of the biases.
    normalizer_params : dict, optional
        Its keyword arguments.
    weights_initializer, biases_initializer : function
        With None for the biases, there are none.
    weights_regularizer, biases_regularizer : function, optional
    reuse : True, AUTO_REUSE or None
        Whether to share the variables of an earlier layer with the same `scope`.
    variables_collections : list of str, or dict, optional
        Further collections for all variables, or a list each for ``"weights"`` and ``"biases"``.
    outputs_collections : str or list of str, optional
        Collections for the result; see `utils.convert_collection_to_dict`.
    trainable : bool
    scope : str or VariableScope, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.slim.fully_connected(sn.ones([5, 3]), 2, activation_fn=None, scope="logits")
    <Tensor 'logits/BiasAdd:0' shape=(5, 2) dtype=float32>
    """
    with open_layer(
        inputs,
        scope,
        "fully_connected",
        reuse,
        variables_collections,
        outputs_collections,
        trainable,
    ) as layer:
        x, shape = layer.x, [layer.n_inputs(), layer.width(num_outputs)]
        weights = layer.variable("weights", shape, weights_initializer, weights_regularizer)
        y = times_weights(x, weights)
        y = layer.shifted(
            y, normalizer_fn, normalizer_params, biases_initializer, biases_regularizer
        )
        return layer.output(y, activation_fn)


def _dense_with(activation_fn: Activation, words: str) -> functools.partial[Tensor]:
    # Not a function of its own: `repeat` and `stack` name its scopes after `fully_connected`.
    layer = functools.partial(fully_connected, activation_fn=activation_fn)
    layer.__doc__ = f"Call `fully_connected` with {words}."
    return layer


linear = _dense_with(None, "no activation")
relu = _dense_with(activations.relu, "`nn.relu`")
relu6 = _dense_with(activations.relu6, "`nn.relu6`")
elu = _dense_with(activations.elu, "`nn.elu`")


@add_arg_scope
def bias_add(
    inputs: Any,
    activation_fn: Activation = None,
    initializer: Any = ZEROS,
    regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Tensor:
    """Add a learned bias to each channel. The arguments are those of `fully_connected`.

    Examples
    --------
    >>> y = sn.slim.bias_add(sn.ones([5, 3]))
    >>> sn.global_variables()
    [<Variable 'BiasAdd/biases:0' shape=(3,) dtype=float32>]
    """
    check_data_format(data_format)
    with open_layer(
        inputs, scope, "BiasAdd", reuse, variables_collections, outputs_collections, trainable
    ) as layer:
        biases = layer.variable("biases", [layer.n_inputs()], initializer, regularizer)
        return layer.output(arithmetic.bias_add(layer.x, biases), activation_fn)


@add_arg_scope
def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> Tensor:
    """In training, set elements to zero at random and scale the others up to match.

    Parameters
    ----------
    inputs : Tensor
    keep_prob : float or Tensor
    noise_shape : sequence of int, optional
        Elements are kept or dropped together along an axis that has size 1 here.
    is_training : bool or Tensor
    outputs_collections, scope
        As for `fully_connected`.
    seed : int, optional

    Examples
    --------
    >>> sn.Session().run(sn.slim.dropout(sn.ones([3]), is_training=False))
    array([1., 1., 1.], dtype=float32)
    """
    with open_layer(inputs, scope, "Dropout", outputs_collections=outputs_collections) as layer:
        y = utils.smart_cond(
            is_training,
            lambda: random.dropout(layer.x, keep_prob, noise_shape, seed),
            lambda: sources.identity(layer.x),
        )
        return layer.output(y)


@add_arg_scope
def flatten(inputs: Any, outputs_collections: Any = None, scope: str | None = None) -> Tensor:
    """Merge all axes but the first.

    Examples
    --------
    >>> sn.slim.flatten(sn.placeholder(sn.float32, [None, 4, 4, 3])).shape
    TensorShape([None, 48])
    """
    with name_scope(scope, "Flatten", [inputs]) as name:
        x = convert_to_tensor(inputs)
        if x.sizes == ():
            raise ValueError(f"{name}: the input must have a batch axis, but {x.name} is a scalar")
        width = None if x.sizes is None else shapes.count(x.sizes[1:])
        with name_scope("flatten"):
            if width:
                y = shaping.reshape(x, [-1, width])
            else:
                rest = reductions.reduce_prod(shaping.shape(x)[1:])
                y = shaping.reshape(x, [size_along(x, 0), rest])
        return utils.collect_named_outputs(outputs_collections, name, y)


@add_arg_scope
def softmax(logits: Any, scope: Any = None) -> Tensor:
    """Turn the last axis into probabilities.

    Examples
    --------
    >>> sn.Session().run(sn.slim.softmax([[1.0, 1.0]]))
    array([[0.5, 0.5]], dtype=float32)
    """
    with open_layer(logits, scope, "softmax") as layer:
        # Programs that cut a graph at its predictions know them as `Reshape_1`.
        rows = softmax_ops.softmax(shaping.reshape(layer.x, [-1, layer.n_inputs()]))
        return shaping.reshape(rows, shaping.shape(layer.x))


@add_arg_scope
def one_hot_encoding(
    labels: Any,
    num_classes: Any,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Tensor:
    """Turn integer labels into rows with `on_value` at the label and `off_value` elsewhere.

    Examples
    --------
    >>> sn.Session().run(sn.slim.one_hot_encoding([2], 3))
    array([[0., 0., 1.]], dtype=float32)
    """
    with name_scope(scope, "OneHotEncoding", [labels]) as name:
        y = slicing.one_hot(labels, num_classes, on_value, off_value)
        return utils.collect_named_outputs(outputs_collections, name, y)

"""The layers that transformers add: attention with its projections, and embeddings."""

from __future__ import annotations

from typing import Any

from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._layers.parts import XAVIER, ZEROS, Layer, open_layer, times_weights
from slimnet._layers.variables import model_variable
from slimnet._ops import logic, shaping
from slimnet._ops.arithmetic import bias_add
from slimnet._ops.attention import Attention
from slimnet._variables.embedding import embedding_lookup
from slimnet._variables.initializers import TruncatedNormal
from slimnet._variables.scope import get_variable_scope, variable_scope


def _sequences(layer: Layer, x: Tensor, what: str) -> Tensor:
    if x.shape.rank != 3 or x.shape[2] is None:
        raise ValueError(
            f"{layer.name}: {what} must be [batch, length, width], with the width known, not {x!r}"
        )
    return x


def _projected(layer: Layer, x: Tensor, width: int, prefix: str = "") -> Tensor:
    weights = layer.variable(prefix + "weights", [x.shape[2], width], XAVIER)
    return bias_add(times_weights(x, weights), layer.variable(prefix + "biases", [width], ZEROS))


def _for_each_head(layer: Layer, given: Any) -> Tensor:
    """Return a mask as booleans of [batch, heads, queries, keys], with sizes of 1 that repeat."""
    mask = convert_to_tensor(given, name="mask")
    if mask.dtype.is_floating:
        raise TypeError(
            f"{layer.name}: a mask of floats could be ones and zeros, or what is added to the "
            "scores; give booleans that are true where a key can be seen, such as `mask > 0`"
        )
    if mask.shape.rank not in (2, 3, 4):
        raise ValueError(
            f"{layer.name}: the mask must be [batch, keys], [batch, queries, keys] or "
            f"[batch, heads, queries, keys], not {mask!r}"
        )
    mask = mask if mask.dtype.is_bool else logic.not_equal(mask, 0)
    while mask.shape.rank != 4:
        mask = shaping.expand_dims(mask, 1)
    return mask


@add_arg_scope
def multi_head_attention(
    x: Any,
    num_heads: int,
    head_size: int | None = None,
    *,
    memory: Any = None,
    mask: Any = None,
    causal: bool = False,
    scope: Any = None,
) -> Tensor:
    """Let each step of a sequence gather from all steps, with learned projections around that.

    In a `Model`, the entry of `scope` in `widths` counts heads, and `prune` takes their indices.
    The projection back to the width of `x` is a layer of its own, under ``scope + "/output"``.

    Parameters
    ----------
    x : Tensor
        ``[batch, length, width]``, from which the queries are made. The length may be open.
    num_heads : int
    head_size : int, optional
        The default is ``width // num_heads``, which must then leave no remainder.
    memory : Tensor, optional
        Other sequences, of any length and width, to make the keys and the values from.
    mask : Tensor of bool or int, optional
        True or nonzero where a key can be seen: ``[batch, keys]``, ``[batch, queries, keys]`` or
        ``[batch, heads, queries, keys]``, in which a size of 1 repeats. A head that sees no key
        gives zeros.
    causal : bool
        Whether step `t` sees only the keys up to `t`.
    scope : str or VariableScope, optional

    Returns
    -------
    Tensor
        Of the shape of `x`.

    Examples
    --------
    >>> def network(x):
    ...     x += sn.slim.multi_head_attention(x, 4, causal=True, scope="attention")
    ...     return sn.slim.linear(x[:, -1], 3, scope="logits")
    >>> sn.Model(network, (10, 32)).prune({"attention": [0]}).widths
    {'attention': 3, 'attention/output': 32, 'logits': 3}
    """
    with open_layer(x, scope, "MultiHeadAttention") as layer:
        x, n_heads = _sequences(layer, layer.x, "x"), layer.width(num_heads, "num_heads")
        source = x if memory is None else _sequences(layer, convert_to_tensor(memory), "memory")
        width = layer.n_inputs()
        if head_size is None and width % n_heads:
            raise ValueError(
                f"{layer.name}: {n_heads} heads cannot share a width of {width}; give `head_size`"
            )
        size = width // n_heads if head_size is None else layer.width(head_size, "head_size")
        operands = [
            _projected(layer, sequences, n_heads * size, role + "_")
            for role, sequences in (("query", x), ("key", source), ("value", source))
        ]
        masks = [] if mask is None else [_for_each_head(layer, mask)]
        settings = {"num_heads": n_heads, "causal": bool(causal), "empty_is_zero": True}
        y = Attention.apply(*operands, size**-0.5, *masks, **settings)
        with variable_scope("output"):
            return layer.output(_projected(layer, y, width))


@add_arg_scope
def embedding(ids: Any, vocab_size: int, width: int, scope: Any = None) -> Tensor:
    """Look up a learned vector for each id. In a `Model` the table is a layer, cut like any other.

    Parameters
    ----------
    ids : Tensor
        Integers of any shape, from 0 to below `vocab_size`. Any other fails the run.
    vocab_size, width : int
        The shape of the table, ``weights``. Its type is the variable scope's, by default float32,
        and each row starts at a length of about 1.
    scope : str or VariableScope, optional

    Returns
    -------
    Tensor
        With the shape of `ids`, and then `width`.

    Examples
    --------
    >>> sn.slim.embedding(sn.placeholder(sn.int32, [None, None]), 1000, 16).shape
    TensorShape([None, None, 16])
    """
    with open_layer(ids, scope, "Embedding") as layer:
        if not layer.x.dtype.is_integer:
            raise TypeError(f"{layer.name}: the ids must be integers, not {layer.x!r}")
        shape = [layer.width(vocab_size, "vocab_size"), layer.width(width, "width")]
        initializer = TruncatedNormal(stddev=shape[1] ** -0.5)
        table = model_variable("weights", shape, get_variable_scope().dtype, initializer)
        return layer.output(embedding_lookup(table, layer.x))

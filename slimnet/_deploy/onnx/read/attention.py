"""Translations of attention, and of the sums of products in which it is often written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from slimnet._deploy.onnx.read.elementwise import common_examples
from slimnet._deploy.onnx.read.layers import times_weights
from slimnet._deploy.onnx.read.translation import Translation, computed, translates
from slimnet._deploy.onnx.read.values import NO_AXIS, Constant, MixesExamplesError, Operand, Value
from slimnet._deploy.open_sizes import is_open
from slimnet._graph.operation import Tensor
from slimnet._ops import einsum, joining, shaping
from slimnet._ops.attention import Attention


def _side_by_side(t: Translation, x: Operand, n_heads: int) -> tuple[Value, int]:
    """Return an operand as [batch, length, heads * size], and the number of its heads."""
    value = t.as_value(x)
    if value.rank == 4:
        batch, n_heads, length, size = value.shape
        value = value.transposed([0, 2, 1, 3]).reshaped(
            [batch, length, n_heads * size], t.n_examples
        )
    if value.rank != 3 or n_heads < 1 or value.shape[2] % n_heads:
        raise ValueError(f"an operand of shape {value.shape} cannot have {n_heads} heads")
    if value.batch:
        raise MixesExamplesError
    return value.arranged(), n_heads


def _shared_by(x: Tensor, n_heads: int, n_readers: int) -> Tensor:
    """Repeat each head of the keys or the values for the heads of queries that share it."""
    if n_readers == 1:
        return x
    *leading, width = shaping.sizes_of(x)
    heads = shaping.reshape(x, [*leading, n_heads, 1, width // n_heads])
    return shaping.reshape(
        joining.tile(heads, [1, 1, 1, n_readers, 1]), [*leading, width * n_readers]
    )


def _mask(t: Translation, mask: Operand, queries: Value, n_keys: int) -> Tensor:
    if isinstance(mask, Constant):
        array = mask.for_one_example(0, queries.n_rows) if len(mask.shape) == 4 else mask.data
        tensor = t.weights_if_stored(mask, array)
    else:
        common_examples([queries.unsqueezed(1), mask.of_rank(4)])
        tensor = mask.arranged().tensor
    if not mask.shape or is_open([n_keys, mask.shape[-1]]) or mask.shape[-1] == n_keys:
        return tensor
    paddings = [*[[0, 0]] * (len(mask.shape) - 1), [0, n_keys - mask.shape[-1]]]
    return joining.pad(tensor, paddings, constant_values=tensor.dtype.is_floating and -math.inf)


@translates("Attention")
def _attention(
    t: Translation, q: Operand, k: Operand, v: Operand, mask: Operand | None = None, *cache: Any,
    is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
    softcap: float = 0.0, qk_matmul_output_mode: int = 0, softmax_precision: int = 1,
) -> Value:  # fmt: skip
    if softcap or any(part is not None for part in cache):
        raise ValueError("softcap and a cache of keys and values are not supported")
    (queries, n_heads), (keys, n_shared), (values, n_values) = (
        _side_by_side(t, *pair) for pair in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
    )
    if n_heads % n_shared or n_values != n_shared:
        raise ValueError(
            f"{n_heads} heads cannot share {n_shared} of keys and {n_values} of values"
        )
    if not queries.examples == keys.examples == values.examples:
        raise MixesExamplesError
    batch, length, width = queries.shape
    y = Attention.apply(
        queries.tensor,
        *(_shared_by(x.tensor, n_shared, n_heads // n_shared) for x in (keys, values)),
        t.constant((width // n_heads) ** -0.5 if scale is None else scale),
        *([] if mask is None else [_mask(t, mask, queries, keys.shape[1])]),
        num_heads=n_heads, causal=bool(is_causal), empty_is_zero=True,
    )  # fmt: skip
    if len(q.shape) == 3:
        return queries.holding(y)
    sizes = batch, length, n_heads, values.shape[2] // n_shared
    return queries.holding(y).reshaped(sizes, t.n_examples).transposed([0, 2, 1, 3])


def _as_dense(
    t: Translation, x: Value, weights: Constant, terms: Sequence[list[Any]], output: list[Any]
) -> Value | None:
    """Make a dense layer of a product that sums over all that its operands share."""
    own, theirs = terms
    inner = [label for label in own if label in theirs]
    rows, columns = ([label for label in term if label not in inner] for term in terms)
    sizes = dict(zip(theirs, weights.shape, strict=True))
    fits = all(x.shape[own.index(label)] == sizes[label] for label in inner)
    if not (inner and fits and sorted(map(str, rows + columns)) == sorted(map(str, output))):
        return None
    if len(set(own)) < len(own) or len(sizes) < len(theirs) or own[x.batch] in inner:
        return None
    x = x.transposed([own.index(label) for label in rows + inner])
    leading, depth = x.shape[: len(rows)], math.prod(sizes[label] for label in inner)
    matrix = weights.data.transpose([theirs.index(label) for label in inner + columns])
    y = times_weights(
        t, x.reshaped([*leading, depth], t.n_examples), weights.holding(matrix.reshape(depth, -1))
    ).reshaped([*leading, *(sizes[label] for label in columns)], t.n_examples)
    return y.transposed([(rows + columns).index(label) for label in output])


@translates("Einsum")
def _einsum(t: Translation, *operands: Operand, equation: str) -> Operand:
    terms, output = einsum.parsed(equation, [x.shape for x in operands])
    values = [(x, term) for x, term in zip(operands, terms, strict=True) if isinstance(x, Value)]
    if not values:
        # The sum has a product for each combination of the labels' values.
        pairs = (zip(term, x.shape, strict=True) for x, term in zip(operands, terms, strict=True))
        t.reserve(math.prod(reduce(dict.__or__, map(dict, pairs)).values()))
        arrays = (x.data for x in operands if isinstance(x, Constant))
        if any(isinstance(x, Constant) and x.repeats for x in operands):
            raise MixesExamplesError
        return Constant(np.einsum(equation, *arrays))
    lead, labels = max(values, key=lambda pair: pair[0].has_examples)
    batch = labels[lead.batch] if lead.has_examples else None
    for value, term in values if lead.has_examples else ():
        places = [axis for axis, label in enumerate(term) if label == batch]
        is_alike = places == [value.batch] and value.examples[1:] == lead.examples[1:]
        is_shared = not value.has_examples and all(value.shape[axis] == 1 for axis in places)
        if batch not in output or not (is_alike or is_shared):
            raise MixesExamplesError
    for step in (1, -1) if len(operands) == 2 else ():
        data, weights = operands[::step]
        if isinstance(weights, Constant) and (
            y := _as_dense(t, computed(data), weights, terms[::step], output)
        ):
            return y
    labelled = []
    for x, term in zip(operands, terms, strict=True):
        if isinstance(x, Value):
            labelled.append((x.tensor, [term[axis] for axis in x.axes]))
        else:
            array = x.for_one_example(term.index(batch), lead.n_rows) if batch in term else x.data
            labelled.append((t.weights_if_stored(x, array), term))
    axes = tuple(range(len(output)))
    place = NO_AXIS if batch is None else output.index(batch)
    return lead.holding(einsum.contracted(labelled, output), axes=axes, batch=place)

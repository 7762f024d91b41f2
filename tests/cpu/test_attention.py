"""Attention's kernels, over sizes and masks that the op table does not reach."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.attention import Attention
from tests.cpu.composites import assert_kernels_match_spelling
from tests.ops.table import Draw

LENGTHS = st.sampled_from([1, 2, 9, 25, 49, 70, 300])
SIZES = st.sampled_from([1, 5, 24, 32, 70])
MASKS = [{}, {"fill": -1.0}, {"empty_is_zero": True}, None]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(1, 3), st.integers(1, 3), LENGTHS, LENGTHS, SIZES, SIZES, st.booleans(),
    st.sampled_from(MASKS), st.lists(st.booleans(), min_size=1, max_size=4),
)  # fmt: skip
def test_any_size_and_mask_match_plain_ops_on_any_number_of_threads(
    batch, heads, n_queries, n_keys, size, value_size, causal, masking, varies
):
    draw = Draw(0)
    layouts = (n_queries, size), (n_keys, size), (n_keys, value_size)
    arrays = [draw.normal(batch, length, heads * width) for length, width in layouts]
    sizes = np.where(varies, (batch, heads, n_queries, n_keys)[-len(varies) :], 1)
    if masking is not None:
        arrays.append(draw.booleans(*sizes) if masking else draw.normal(*sizes))
    attrs = {"num_heads": heads, "causal": causal} | (masking or {})
    assert_kernels_match_spelling(
        lambda q, k, v, *mask: [Attention.apply(q, k, v, 0.25, *mask, **attrs)], arrays
    )


def test_thousands_of_keys_and_large_scores_keep_float32_accurate(instruction_set):
    draw = Draw(0)
    queries = draw.normal(1, 4, 8) * np.array([0.01, 1, 8, 1e4])[:, None]
    arrays = [
        draw.exactly(x) for x in (queries, draw.normal(1, 9000, 8), draw.positive(1, 9000, 8))
    ]
    x = [sn.placeholder(sn.float32, array.shape) for array in arrays]
    found = sn.Session().run(Attention.apply(*x, 1.0), dict(zip(x, arrays, strict=True)))
    scores = arrays[0][0] @ arrays[1][0].T
    weights = np.exp(scores - scores.max(1, keepdims=True))
    np.testing.assert_allclose(found[0], weights @ arrays[2][0] / weights.sum(1)[:, None], 4e-6)


@pytest.mark.parametrize("empty_is_zero", [False, True])
def test_a_nan_and_a_query_that_sees_nothing_stay_within_their_rows(empty_is_zero):
    queries, mask = np.ones((3, 2), np.float32), np.ones((3, 3), bool)
    queries[0, 0], mask[1] = np.nan, False
    x = sn.placeholder(sn.float32, [3, 2])
    y = Attention.apply(x, sn.ones([3, 2]), sn.ones([3, 1]), 1.0, mask, empty_is_zero=empty_is_zero)
    found = sn.Session().run(y, {x: queries}).ravel()
    np.testing.assert_allclose(found, [np.nan, 0 if empty_is_zero else np.nan, 1], 1e-6)


def test_training_keeps_no_matrix_of_scores():
    x, length = sn.placeholder(sn.float32, [None, None, 8]), 4000
    y = Attention.apply(x, x, x, 0.5, num_heads=2, causal=True)
    plan = sn.Session().explain([y, *sn.gradients(y, x)], {x: np.ones((1, length, 8))})
    n_bytes = sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) bytes", plan))
    assert n_bytes < length * length
    assert " 0 of them not native" in plan and "Transpose" not in plan

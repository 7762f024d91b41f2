"""The kernels of recurrent layers and transformers, at sizes that the op table does not reach."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import slimnet as sn
from slimnet._ops.attention import Attention
from slimnet._ops.gru import GruInputs, sequence_gru
from slimnet._ops.layer_norm import LayerNorm, RMSNorm
from tests.gpu.test_kernels import assert_as_on_the_cpu, computed, drawn, floats

pytestmark = pytest.mark.usefixtures("cupy")


@pytest.mark.parametrize(
    ("n_units", "n_outputs", "dtype"),
    [
        (70, None, "float64"),  # The registers hold some of the weights.
        (96, None, "float32"),  # They hold all, with none to spare.
        (127, 50, "float32"),
        (270, 41, "float64"),
        (9, 260, "float64"),
        (1025, 2, "float64"),  # A block has too few threads.
    ],
)
def test_lstm_of_any_width(n_units, n_outputs, dtype):
    x = sn.placeholder(dtype, [3, 4, 3])
    cell = sn.nn.rnn_cell.LSTMCell(n_units, use_peepholes=True, num_proj=n_outputs)
    y, state = sn.nn.dynamic_rnn(cell, x, sequence_length=[4, 0, 2], dtype=dtype)
    fetches = [y, *state, *sn.gradients([sn.sin(y), state.c], [x, *sn.trainable_variables()])]
    feeds = {x: np.random.default_rng(0).normal(size=(3, 4, 3))}
    tolerance = 2e-5 if dtype == "float32" else 1e-12
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        expected = session.run(fetches, feeds)
        session._move_to_gpu()
        assert ("fallback" in session.explain(fetches, feeds)) == (n_units > 1024)
        for ours, theirs in zip(session.run(fetches, feeds), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("units", "dtype"),
    [(7, "float64"), (64, "float64"), (101, "float64"), (128, "float32"), (270, "float64")],
)
@pytest.mark.parametrize("resets_last", [False, True])
def test_gru_of_any_width_with_sequences_of_any_length(units, dtype, resets_last):
    def build(x, h, kernel, *biases):
        inner = biases[1] if resets_last else None
        given = GruInputs(x, h, kernel * units**-0.5, biases[0], inner, sn.constant([4, 0, 2]))
        y, last = sequence_gru(given, reverse=resets_last)
        return y + last

    shapes = [(4, 3, 2), (3, units), (2 + units, 3 * units), (3 * units,), (units,)]
    assert_as_on_the_cpu(build, shapes[: 4 + resets_last], dtype, 6)


@pytest.mark.parametrize("shape", [(2, 7001), (9001, 3), (301, 97)])
@pytest.mark.parametrize("kind", [LayerNorm, RMSNorm])
def test_layer_norm_of_long_rows_and_of_many(kind, shape):
    def build(x, *vectors):
        # Both the result and the gradient may take the place of an input.
        return sn.sin(kind.apply(x * 2, *vectors, 0.01))

    assert_as_on_the_cpu(build, [shape, *[shape[1:]] * (1 + kind.centres)], "float32", 6)


def test_a_mean_far_from_zero_costs_layer_norm_no_digits():
    rows = np.float32(np.cos(np.arange(97)) * [[0], [0], [1], [1]] + [[0.1], [7e8], [1e5], [0]])
    centred = rows - rows.mean(1, float, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-12)
    found = computed(lambda x: LayerNorm.apply(x, 1, 0, 1e-12), rows)
    np.testing.assert_allclose(found, expected, 0, 1e-6)


lengths, sizes = st.sampled_from([1, 9, 32, 49, 70]), st.sampled_from([1, 5, 24, 70])


@drawn
@given(
    st.integers(1, 2), st.integers(1, 3), lengths, lengths, sizes, sizes, st.booleans(),
    st.sampled_from([None, {}, {"fill": -1.0}, {"empty_is_zero": True}]),
    st.lists(st.booleans(), min_size=1, max_size=4), floats,
)  # fmt: skip
@example(1, 2, 9, 7, 300, 200, True, None, [True], "float64")
@example(1, 1, 3, 2, 1500, 5, False, {}, [True], "float64")
def test_attention_of_any_size_and_mask(
    batch, heads, n_queries, n_keys, size, value_size, causal, masking, varies, dtype
):
    rng = np.random.default_rng(0)
    mask = rng.normal(size=np.where(varies, (batch, heads, n_queries, n_keys)[-len(varies) :], 1))

    def build(*x):
        masks = [] if masking is None else [mask > 0 if masking else sn.constant(mask, x[0].dtype)]
        return Attention.apply(
            *x, size**-0.5, *masks, num_heads=heads, causal=causal, **(masking or {})
        )

    layouts = (n_queries, size), (n_keys, size), (n_keys, value_size)
    assert_as_on_the_cpu(build, [(batch, n, heads * width) for n, width in layouts], dtype, 6)


def test_thousands_of_keys_and_large_scores_keep_attention_accurate():
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(4, 8)) * [[0.01], [1], [8], [1e4]]
    arrays = [np.float32(x) for x in (queries, rng.normal(size=(9000, 8)), rng.random((9000, 8)))]
    scores = arrays[0].astype(float) @ arrays[1].T
    weights = np.exp(scores - scores.max(1, keepdims=True))
    found = computed(lambda *x: Attention.apply(*x, 1.0), *arrays)
    np.testing.assert_allclose(found, weights @ arrays[2] / weights.sum(1)[:, None], 1e-5)


@pytest.mark.parametrize("empty_is_zero", [False, True])
def test_a_nan_and_a_query_that_sees_nothing_stay_within_their_rows(empty_is_zero):
    queries, mask = np.ones((3, 2), np.float32), np.ones((3, 80), bool)
    # The last query sees no key in its first tiles.
    queries[0, 0], mask[1], mask[2, :70] = np.nan, False, False

    def build(x):
        keys, values = sn.ones([80, 2]), sn.ones([80, 1])
        return Attention.apply(x, keys, values, 1.0, mask, empty_is_zero=empty_is_zero)

    expected = [np.nan, 0 if empty_is_zero else np.nan, 1]
    np.testing.assert_allclose(computed(build, queries).ravel(), expected, 1e-6)

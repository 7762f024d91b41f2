"""The functions and the rarer arguments that TensorFlow 1 scripts use, against TensorFlow's."""

import numpy as np
import pytest

import slimnet as sn
from tests.oracles.twins import compare, tf

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 5, 6, 3)).astype(np.float32)
# Each is an index into any axis of X.
IDS = RNG.integers(0, 3, (4, 5, 2, 2)).astype(np.int32)

FLOATS = {
    "gather_nd of elements": lambda m, x, i: m.gather_nd(x, m.reshape(i, [-1, 5, 4])),
    "gather_nd of slices": lambda m, x, i: m.gather_nd(x, m.cast(i, "int64")),
    "gather_nd of rows": lambda m, x, i: m.gather_nd(x * 2, i[:, 0, 0, :1]),
    "gather_nd by example": lambda m, x, i: m.gather_nd(x, i, batch_dims=1),
    "gather_nd by pixel": lambda m, x, i: m.gather_nd(x, i[..., 0, :1], batch_dims=2),
    "gather by example": lambda m, x, i: m.gather(x, i, batch_dims=1),
    "gather by example, later": lambda m, x, i: m.gather(x, i[:, 0], axis=3, batch_dims=1),
    "gather by pixel": lambda m, x, i: m.gather(x, i[..., 0], axis=-1, batch_dims=-1),
    "gather one by pixel": lambda m, x, i: m.gather(x, i[..., 0, 0], batch_dims=2),
    "scatter_nd": lambda m, x, i: m.scatter_nd(i[:, :, 0], x, [3, 4, 6, 3]),
    "unsorted_segment_sum": lambda m, x, i: m.unsorted_segment_sum(x, i[..., 0, 0] - 1, 4),
    "boolean_mask": lambda m, x, i: m.boolean_mask(x, i[..., 0, 0] > 0),
    "boolean_mask, later": lambda m, x, i: m.boolean_mask(x, [True, False, True], axis=3),
    "top_k": lambda m, x, i: m.nn.top_k(x, 2).values,
    "sort": lambda m, x, i: m.sort(x, 1) + 2 * m.sort(x, direction="DESCENDING"),
    "tensordot": lambda m, x, i: m.tensordot(x, X[0, 0].T, 1),
    "tensordot of pairs": lambda m, x, i: m.tensordot(x, x[0], [[3, 1], [-1, 0]]) / 9,
    "tensordot of nothing": lambda m, x, i: m.linalg.tensordot(x, [1.0, 2.0], 0),
    "matrix_transpose": lambda m, x, i: m.linalg.matrix_transpose(x),
    "band_part": lambda m, x, i: m.linalg.band_part(x, 2, 0) + m.matrix_band_part(x, -1, 1),
    "trace": lambda m, x, i: m.trace(x),
    "matrix_diag": lambda m, x, i: m.linalg.diag(x, padding_value=0.5),
    "matrix_diag_part": lambda m, x, i: m.linalg.diag_part(x),
    "diag": lambda m, x, i: m.diag(x[0, :2, :3, 0]),
    "diag_part": lambda m, x, i: m.diag_part(x[0, :3, :3, 0]),
    "eye": lambda m, x, i: m.eye(6, 3, [m.shape(x)[0], 5]) * x,
    "adjoint": lambda m, x, i: m.matmul(x, x, adjoint_b=True, a_is_sparse=False) / 9,
    "linspace": lambda m, x, i: m.linspace(x[0, 0, 0, 0], 3.0, 7),
    "linspace of one": lambda m, x, i: m.lin_space(x[0, 0, 0, 0], 3.0, 1),
    "linspace of tensors": lambda m, x, i: m.linspace(x[0, 0], x[0, 1, 0], 4, axis=-1),
    "meshgrid": lambda m, x, i: m.stack(m.meshgrid(x[0, :, 0, 0], x[0, 0, :, 0], x[0, 0, 0])),
    "meshgrid, ij": lambda m, x, i: m.stack(m.meshgrid(x[0, 0], x[0, 0, 0], indexing="ij")),
    "swish": lambda m, x, i: m.nn.swish(x, 0.5) + m.nn.silu(x, beta=x[0, 0, 0, 0]),
    "log_sigmoid": lambda m, x, i: m.math.log_sigmoid(x[..., m.newaxis]),
    "div": lambda m, x, i: m.div(x, 2) + m.realdiv(x, 3.0),
    "spread": lambda m, x, i: (
        m.math.reduce_std(x, 1) + m.math.reduce_variance(x, [1, 2], True)[:, 0]
    ),
    "weighted": lambda m, x, i: m.nn.weighted_cross_entropy_with_logits(
        m.to_float(x > 1), x, np.float32([1, 2, 3])
    ),
    "labels first": lambda m, x, i: m.nn.sigmoid_cross_entropy_with_logits(m.to_float(x > 1), x),
    "conv1d": lambda m, x, i: m.nn.conv1d(
        input=x[:, 0], filters=X[0, :2, :3], stride=1, padding="SAME"
    ),
    "cond": lambda m, x, i: m.cond(i[0, 0, 0, 0] > 0, fn1=lambda: 2 * x, fn2=lambda: -x),
    "resize": lambda m, x, i: m.image.resize(x, [7, 4], align_corners=True),
    "resize one image": lambda m, x, i: m.image.resize_images(x[0], [3, 9], 1),
    "resize in proportion": lambda m, x, i: m.image.resize(x, [9, 9], preserve_aspect_ratio=True),
    "resize_bilinear": lambda m, x, i: m.image.resize_bilinear(x, [8, 5], half_pixel_centers=True),
}


@pytest.mark.parametrize("name", FLOATS)
def test_values_and_gradients_match(name):
    # The product keeps TensorFlow's gradient dense. Flattened, both infer the same shape.
    compare(lambda m, slim, x, i: m.reshape(FLOATS[name](m, x * 1, i), [-1]), X, IDS)
    ours, theirs = (results(FLOATS[name], library) for library in (sn, tf))
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype


def results(function, library):
    with library.Graph().as_default(), library.Session() as session:
        y = function(library, library.constant(X), library.constant(IDS))
        return np.asarray(session.run(y))


OTHERS = {
    "gather_nd of one point": lambda m, x, i: m.gather_nd(x, [3, 4]),
    "diagonals of booleans": lambda m, x, i: m.linalg.diag_part(x > 1),
    "scatter_nd of booleans": lambda m, x, i: m.scatter_nd(i[:, :, 0], x > 1, [3, 4, 6, 3]),
    "a shuffled scalar": lambda m, x, i: m.random_shuffle(x[0, 0, 0, 0]),
    "ties in top_k": lambda m, x, i: m.nn.top_k(m.reshape(i, [4, -1]), 9).indices,
    "top_k of none": lambda m, x, i: m.nn.top_k(x, 0).indices,
    "top_k's type": lambda m, x, i: m.math.top_k(x, 3, index_type=m.int64)[1],
    "argsort": lambda m, x, i: m.argsort(x, 0) - m.argsort(x, 2, "DESCENDING"),
    "ties in argsort": lambda m, x, i: m.argsort(i, 1, stable=True),
    "counts": lambda m, x, i: m.unsorted_segment_sum(m.ones_like(i), i, 5),
    "div": lambda m, x, i: m.div(i - 3, 2),
    "arg_max": lambda m, x, i: m.arg_max(x, 1) + m.arg_min(x, 1, m.int64),
    "linspace": lambda m, x, i: m.linspace(0, 10, 5),
    "count_nonzero": lambda m, x, i: m.count_nonzero(input=i, reduction_indices=1, keep_dims=True),
    "preferred_dtype": lambda m, x, i: m.convert_to_tensor([1, 2], preferred_dtype=m.double),
    "a hint that does not fit": lambda m, x, i: m.convert_to_tensor(1.5, dtype_hint=m.int32),
    "output_type": lambda m, x, i: m.matmul(*[m.cast(i * 60, m.int8)] * 2, output_type=m.int32),
    "bytes, nearest": lambda m, x, i: m.image.resize_nearest_neighbor(m.cast(i, m.uint8), [7, 3]),
    "bytes, bilinear": lambda m, x, i: m.image.resize(m.cast(i * 8, m.uint8), [10, 4]),
    "bytes of that size": lambda m, x, i: m.image.resize(m.cast(i, m.uint8), [5, 2]),
    "proportions that are fed": lambda m, x, i: m.shape(
        m.image.resize(
            m.placeholder_with_default(x, [None, None, None, 3]), [9, 8], preserve_aspect_ratio=True
        )
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_integers_and_types_match(name):
    ours, theirs = (results(OTHERS[name], library) for library in (sn, tf))
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_variables_get_the_same_names_parts_and_trainability():
    def described(m):
        with m.Graph().as_default(), m.variable_scope("outer"):
            x = m.Variable([1.0], name="x", dtype=m.float32, shape=[1])
            m.get_variable("read", [], synchronization=m.VariableSynchronization.ON_READ)
            m.get_variable("summed", [], aggregation=m.VariableAggregation.SUM)
            partitioner = m.variable_axis_size_partitioner(100, 0, 50)
            m.get_variable(
                "text", [6], m.string, m.constant_initializer(""), partitioner=partitioner
            )
            for _ in range(2):
                m.train.AdamOptimizer(use_own_namescope_for_non_slot_vars=True).minimize(
                    x, var_list=[x]
                )
            return [(v.name, v.trainable) for v in m.all_variables()]

    assert described(sn) == described(tf)


def test_the_listed_differences_are_real():
    def numbers(m):
        with m.Graph().as_default(), m.Session() as session:
            logits = m.constant([[0.0, 0.0]])
            loss = m.nn.softmax_cross_entropy_with_logits_v2([[2.0, 0.0]], logits)
            quotient = m.constant(1.0, m.float64) // 0.1
            return session.run(quotient), session.run(m.gradients(loss, logits)[0]).tolist()

    assert numbers(sn) == (9, [[-1, 1]]) and numbers(tf) == (10, [[-1.5, 0.5]])

"""Bad arguments are refused with their cause: when the op is built, or else when it is fed."""

import numpy as np
import pytest

import slimnet as sn

IMAGE = (1, 4, 4, 2)


def sparse(x, labels):
    return sn.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)


BAD_SHAPES = [
    (sn.add, [(2, 3), (4,)], r"Incompatible shapes: \[2, 3\] vs. \[4\]"),
    (lambda x, y: sn.add_n([x, y]), [(2, 3), (3,)], "Incompatible shapes"),
    (sn.nn.bias_add, [(2, 3), (1,)], "Incompatible shapes"),
    (sn.matmul, [(2, 3), (4, 5)], "inner sizes 3 and 4"),
    (sn.matmul, [(3,), (3, 5)], "must have rank 2"),
    (lambda x, y: sn.concat([x, y], 0), [(2, 3), (2, 4)], "Incompatible shapes"),
    (lambda x, y: sn.stack([x, y]), [(2,), (3,)], "Incompatible shapes"),
    (lambda x: sn.unstack(x, 2), [(3,)], "has size 3, not 2"),
    (lambda x: sn.split(x, 2), [(3,)], "2 equal parts"),
    (lambda x: sn.split(x, [2, 2]), [(3,)], "do not make up a size of 3"),
    (lambda x: sn.split(x, [4, -1]), [(3,)], "do not make up a size of 3"),
    (lambda x: sn.reshape(x, [-1, 4]), [(6,)], "cannot reshape 6 elements"),
    (lambda x: sn.reshape(x, [-1, 0]), [(6,)], "cannot reshape 6 elements"),
    (lambda x: sn.squeeze(x, 0), [(2,)], "cannot squeeze axis 0"),
    (lambda x: sn.expand_dims(x, 2), [(2,)], "axis 2 is out of range"),
    (lambda x: sn.transpose(x, [1, 0]), [(2, 3, 4)], "must have rank 2"),
    (lambda x: sn.broadcast_to(x, [3]), [(2, 3)], "Incompatible shapes"),
    (lambda x: sn.tile(x, [2]), [(2, 3)], "must have rank 1"),
    (lambda x: sn.pad(x, [[1, 1]]), [(2, 3)], "must have rank 1"),
    (lambda x: x[2], [(2,)], "index 2 is out of range"),
    (lambda x: x[0, 0], [(2,)], "2 indices for 1 axes"),
    (lambda x: x[::0], [(2,)], "cannot be zero"),
    (lambda x: sn.slice(x, [1], [2]), [(2,)], "do not fit"),
    (lambda x: sn.gather(x, [0], axis=1), [(2,)], "axis 1 is out of range"),
    (lambda x: sn.reduce_sum(x, -3), [(2, 3)], "axis -3 is out of range"),
    (lambda x: sn.argmax(x, 1), [(2, 0)], "axis 1 is empty"),
    (sn.nn.softmax, [()], "axis of classes"),
    (lambda x: sparse(x, [[0], [1]]), [(2, 3)], "without its last axis"),
    (sn.nn.softmax_cross_entropy_with_logits_v2, [(2, 1), (2, 3)], "Incompatible shapes"),
    (
        lambda x, y: sn.nn.sigmoid_cross_entropy_with_logits(labels=x, logits=y),
        [(4,), (4, 1)],
        "Incompatible shapes",
    ),
    (
        lambda x, w: sn.nn.conv2d(x, w, 1, "SAME"),
        [IMAGE, (3, 3, 5, 1)],
        "has 2 channels but the filter expects 5",
    ),
    (lambda x, w: sn.nn.conv2d(x, w, 1, "VALID"), [IMAGE, (5, 5, 2, 1)], "does not fit in 4"),
    (lambda x, w: sn.nn.conv2d(x, w, 1, "SAME"), [IMAGE, (0, 3, 2, 1)], "window is empty"),
    (
        lambda x, w: sn.nn.conv2d_transpose(x, w, [1, 9, 9, 1], 2),
        [IMAGE, (3, 3, 1, 2)],
        "Incompatible shapes",
    ),
    (lambda x: sn.nn.max_pool(x, 2, 2), [(4, 4)], "must have rank 4"),
    (sn.nn.fused_batch_norm, [IMAGE, (2,), (3,)], "Incompatible shapes"),
    (lambda x: sn.assign(sn.Variable([1.0]), x), [(2,)], "Incompatible shapes"),
    (lambda x: sn.nn.dropout(x, 0.5, noise_shape=[3]), [(2,)], "Incompatible shapes"),
]


@pytest.mark.parametrize(("build", "shapes", "message"), BAD_SHAPES)
def test_bad_shapes_are_refused_as_soon_as_they_are_known(build, shapes, message):
    with pytest.raises(ValueError, match=f"(?s){message}.*created at test_refusals.py"):
        build(*(sn.placeholder(sn.float32, shape) for shape in shapes))
    feeds = {sn.placeholder(sn.float32): np.ones(shape) for shape in shapes}
    fetches = build(*feeds)
    with pytest.raises(sn.errors.InvalidArgumentError, match=message):
        sn.Session().run(fetches, feeds)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: x + sn.constant(1), TypeError, "int32 but must be float32; use `cast`"),
        (lambda x: sn.cast(x, "int32") + 0.5, TypeError, "expected int32"),
        (lambda x: x + "one", TypeError, "expected float32"),
        (lambda x: x + None, TypeError, "expected float32"),
        (lambda x: sn.exp([1]), TypeError, "must be one of: float32, float64"),
        (lambda x: x & x, TypeError, "must be bool"),
        (lambda x: sn.cast(x, "float16"), TypeError, "not supported"),
        (lambda x: sn.gather(x, [0.0]), TypeError, "'indices' is float32"),
        (lambda x: sn.assign(x, x), TypeError, "only a variable"),
        (lambda x: sn.constant([x]), TypeError, "cannot be a tensor"),
        (lambda x: sn.constant([1, 2, 3], shape=[2]), ValueError, "cannot fill"),
        (lambda x: sn.add_n([]), ValueError, "nothing to add"),
        (lambda x: sn.concat([], 0), ValueError, "nothing to concatenate"),
        (lambda x: sn.concat(0, [x, x]), TypeError, "tensors come first"),
        (lambda x: sn.zeros([None, 3]), TypeError, r"comes from `shape\(x\)`"),
        (lambda x: sn.strided_slice(x, [0], [1, 2]), ValueError, "one length"),
        (lambda x: sn.nn.dropout(x, 0.5, [3, 1, 1, 1]), ValueError, "Incompatible shapes"),
        (lambda x: sn.stack([]), ValueError, "nothing to stack"),
        (lambda x: sn.split(x, 2**40), ValueError, "number of parts"),
        (lambda x: sn.zeros([-1]), ValueError, "cannot be negative"),
        (lambda x: sn.range(0, 5, -1), ValueError, "do not lead"),
        (lambda x: sn.range(0, 5, 0), ValueError, "do not lead"),
        (lambda x: sn.transpose(x, [0, 0, 1, 2]), ValueError, "not a permutation"),
        (lambda x: sn.pad(x, [[0, -1]] * 4), ValueError, "none negative"),
        (lambda x: sn.pad(x, [[0, 0]] * 4, "WRAP"), ValueError, "not 'WRAP'"),
        (lambda x: sn.where(x > 0, x), ValueError, "both x and y"),
        (lambda x: sn.reduce_sum(x, 0, reduction_indices=1), ValueError, "not both"),
        (lambda x: sn.gather(x, [[0]], axis=0, batch_dims=1), ValueError, "of the batch"),
        (lambda x: sn.nn.max_pool(x, 2, 2, "same"), ValueError, "'SAME' or 'VALID'"),
        (lambda x: sn.nn.max_pool(x, 2, 0), ValueError, "all positive"),
        (lambda x: sn.nn.max_pool(x, [1, 1, 1, 2], 1), ValueError, r"\[1, height, width, 1\]"),
        (lambda x: sn.nn.max_pool(x, None, 1), ValueError, "ksize"),
        (lambda x: sn.nn.avg_pool(x, 2, 2, data_format="NCHW"), ValueError, "channels come last"),
        (lambda x: sn.nn.dropout(x, 0.5, rate=0.5), ValueError, "exactly one"),
        (lambda x: sn.nn.dropout(x, rate=1), ValueError, "chance to keep"),
        (lambda x: sn.nn.leaky_relu(x, x), TypeError, "alpha must be a number"),
        (lambda x: sn.random_uniform([2], dtype=sn.int32), ValueError, "maxval"),
        (lambda x: sn.random_uniform([2], 3, 3, sn.int32), ValueError, "no integer from 3"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(build, error, message):
    with pytest.raises(error, match=message):
        build(sn.placeholder(sn.float32, IMAGE))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("build", [sparse, sn.gather])
def test_an_index_out_of_range_fails_the_run(build, dtype):
    x, indices = sn.placeholder(sn.float32, [3, 3]), sn.placeholder(dtype, [3])
    y, session = build(x, indices), sn.Session()
    limits = np.iinfo(dtype)
    for bad in {3, max(limits.min, -1) or 3, limits.min or 3, limits.max}:
        with pytest.raises(sn.errors.InvalidArgumentError, match=f" {bad} "):
            session.run(y, {x: np.ones((3, 3)), indices: np.array([0, 1, bad], dtype)})


@pytest.mark.parametrize(("mode", "amount"), [("REFLECT", 3), ("SYMMETRIC", 4)])
def test_a_mirror_wider_than_the_tensor_is_refused(mode, amount):
    with pytest.raises(ValueError, match="cannot mirror"):
        sn.pad([1.0, 2.0, 3.0], [[0, amount]], mode)

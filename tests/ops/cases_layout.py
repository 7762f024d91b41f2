"""Rows for the ops that make, measure, rearrange and pick elements."""

import numpy as np

import slimnet as sn
from tests.ops.table import Case


def block(d, n, c):
    return [d.normal(n, 4, 6)]


def wide(d, n, c):
    return [d.normal(n, 2, c)]


def pair(d, n, c):
    return [d.normal(n, 2, c), d.normal(n, 2, c)]


def with_scalar(d, n, c):
    return [d.normal(n, 4), d.normal()]


def indexed(label, key):
    ops = f"StridedSlice StridedSliceGrad/{label}"
    return Case(ops, lambda x: x[key], lambda x: x[key], block)


def asserted(x):
    with sn.control_dependencies([sn.Assert(sn.reduce_all(x < 100), ["too large:", x])]):
        return sn.identity(x)


def one_hot(indices, on, off):
    return np.where(np.eye(7, dtype=bool)[indices + 1][..., 1:6], on, off)


PADDINGS = [[0, 0], [1, 2], [3, 0]]

CASES = [
    Case("Placeholder", lambda x: x, np.copy, block),
    Case(
        "Const",
        lambda x: sn.constant([1, 2], x.dtype, [3]),
        lambda x: [np.array([1.0, 2, 2])],
        block,
    ),
    Case("Identity", sn.identity, np.copy, block),
    Case("StopGradient", sn.stop_gradient, np.copy, block, order=0),
    Case(
        "PlaceholderWithDefault",
        lambda x: sn.placeholder_with_default(x, x.shape),
        np.copy,
        block,
    ),
    Case("NoOp", lambda x: [sn.group(x + 1), x], np.copy, block),
    Case("Assert", asserted, np.copy, block),
    Case("Fill", lambda x, v: sn.fill(sn.shape(x), v), np.full_like, with_scalar),
    Case("ZerosLike", sn.zeros_like, np.zeros_like, block),
    Case("OnesLike", sn.ones_like, np.ones_like, block),
    Case(
        "Range",
        sn.range,
        lambda *bounds: np.array([7, 4, 1, -2]),
        lambda d, n, c: np.int32([7, -3, -3]),
        infers_sizes=False,
    ),
    Case(
        "Range/floats",
        sn.range,
        lambda start, limit, delta: start + delta * np.arange(4),
        lambda d, n, c: d.exactly([0.5, 1.4, 0.25]),
        infers_sizes=False,
    ),
    Case("Range/eye", lambda x: sn.eye(sn.shape(x)[0], 4), lambda x: np.eye(len(x), 4), block),
    Case(
        "Range/sequence mask",
        sn.sequence_mask,
        lambda lengths: np.arange(lengths.max(initial=0)) < lengths[..., None],
        lambda d, n, c: [d.integers(0, 6, n, 2)],
        infers_sizes=False,
    ),
    Case(
        "StridedSlice/reverse",
        lambda x: sn.reverse(x, [0, -1]),
        lambda x: np.flip(x, (0, 2)),
        block,
        needs="rank",
    ),
    Case("Shape", sn.shape, lambda x: np.array(x.shape), block),
    Case("Size", sn.size, np.size, block),
    Case("Rank", sn.rank, np.ndim, block),
    Case("Reshape", lambda x: sn.reshape(x, [-1, 3, 8]), lambda x: x.reshape(-1, 3, 8), block),
    Case(
        "Reshape/flatten",
        lambda x: sn.reshape(x, [sn.shape(x)[0], -1]),
        lambda x: x.reshape(len(x), 24),
        block,
    ),
    Case(
        "Reshape/fed shape",
        sn.reshape,
        np.reshape,
        lambda d, n, c: [d.normal(n, 6), np.int64([2, -1, 3])],
        infers_sizes=False,
    ),
    Case("ExpandDims", lambda x: sn.expand_dims(x, -2), lambda x: x[:, :, None], block),
    Case(
        "Squeeze",
        lambda x: sn.squeeze(x, [-2]),
        lambda x: x[:, 0],
        lambda d, n, c: [d.normal(n, 1, 2)],
    ),
    Case("Squeeze/all", sn.squeeze, np.squeeze, lambda d, n, c: [d.normal(1, n, 1, 2)]),
    Case(
        "Transpose InvertPermutation",
        lambda x: sn.transpose(x, [2, 0, 1]),
        lambda x: np.moveaxis(x, 2, 0),
        wide,
    ),
    Case("Transpose/reversed", sn.transpose, np.transpose, block),
    Case(
        "Transpose/twice",
        lambda x: sn.transpose(sn.transpose(x, [1, 2, 0]), [0, -1, 1]),
        lambda x: x.swapaxes(0, 1),
        block,
    ),
    Case(
        "BroadcastTo",
        lambda x, like: sn.broadcast_to(x, sn.shape(like)),
        lambda x, like: np.zeros_like(like) + x,
        lambda d, n, c: [d.normal(1, c), d.normal(n, 2, c)],
    ),
    Case(
        "ConcatV2",
        lambda x, y: sn.concat([x, y, x], -1),
        lambda x, y: np.concatenate([x, y, x], -1),
        lambda d, n, c: [d.normal(n, 2, c), d.normal(n, 2, 3)],
    ),
    Case(
        "ConcatV2/first axis",
        lambda x, y: sn.concat([x, y], 0),
        lambda x, y: np.concatenate([x, y]),
        lambda d, n, c: [d.normal(n, 4), d.normal(2, 4)],
    ),
    Case("Split", lambda x: sn.split(x, 3, -1), lambda x: np.split(x, 3, -1), block),
    Case("Split/one part used", lambda x: sn.split(x, 2, 1)[1], lambda x: x[:, 2:], block),
    Case(
        "SplitV",
        lambda x: sn.split(x, [1, -1, 0, 2], 2),
        lambda x: np.split(x, [1, -2, -2], 2),
        lambda d, n, c: [d.normal(n, 2, c + 3)],
    ),
    Case("Pack", lambda *xs: sn.stack(xs, -1), lambda *xs: np.stack(xs, -1), pair),
    Case(
        "Pack/scalars",
        lambda *xs: sn.stack(xs),
        lambda *xs: np.stack(xs),
        lambda d, n, c: d.normal(3),
    ),
    Case("Unpack", lambda x: sn.unstack(x, 2, -2), lambda x: [x[:, 0], x[:, 1]], wide),
    Case("Unpack/scalars", lambda x: sn.unstack(x, 3), list, lambda d, n, c: [d.normal(3)]),
    Case("Tile", lambda x: sn.tile(x, [2, 1, 3]), lambda x: np.tile(x, [2, 1, 3]), wide),
    Case("Tile/to nothing", lambda x: sn.tile(x, [1, 0, 1]), lambda x: x[:, :0], block),
    Case("Pad", lambda x: sn.pad(x, PADDINGS), lambda x: np.pad(x, PADDINGS), wide),
    Case(
        "PadV2",
        lambda x, v: sn.pad(x, PADDINGS[1:], constant_values=v),
        lambda x, v: np.pad(x, PADDINGS[1:], constant_values=v),
        with_scalar,
    ),
    *[
        Case(
            f"GatherV2/{mode} padding",
            lambda x, mode=mode: sn.pad(x, PADDINGS, mode.upper()),
            lambda x, mode=mode: np.pad(x, PADDINGS, mode),
            block,
        )
        for mode in ("reflect", "symmetric")
    ],
    indexed("ranges", np.s_[1:, :-1, 1:100:2]),
    indexed("reversed", np.s_[::-1, 3:0:-2]),
    indexed("markers", np.s_[None, ..., -1, None]),
    indexed("whole", np.s_[...]),
    indexed("nothing", np.s_[:, 3:1]),
    Case("StridedSlice/channels", lambda x: x[:, 1, 1:], lambda x: x[:, 1, 1:], wide),
    Case(
        "StridedSlice/element",
        lambda x: x[1, -2],
        lambda x: x[1, -2],
        lambda d, n, c: [d.normal(2, 3)],
    ),
    Case(
        "StridedSlice/fed bounds",
        lambda x, i: x[:, i, i:],
        lambda x, i: x[:, i, i:],
        lambda d, n, c: [d.normal(n, 4, 6), np.int64(2)],
        infers_sizes=False,
    ),
    Case("Slice", lambda x: sn.slice(x, [0, 1, 2], [-1, 2, -1]), lambda x: x[:, 1:3, 2:], block),
    Case(
        "GatherV2 GatherGrad",
        sn.gather,
        lambda x, indices: x[indices],
        lambda d, n, c: [d.normal(4, c), d.integers(0, 4, n, 3)],
    ),
    Case(
        "GatherV2/last axis",
        lambda x, indices: sn.gather(x, indices, axis=-1),
        lambda x, indices: x[..., indices],
        lambda d, n, c: [d.normal(n, 2, 4), d.integers(0, 4, 6, dtype=np.int64)],
    ),
    Case(
        "GatherV2/one integer",
        lambda x, index: sn.gather(x, index, axis=1),
        lambda x, index: x[:, index],
        lambda d, n, c: [d.integers(0, 99, n, 4), np.int32(2)],
    ),
    Case(
        "OneHot",
        lambda indices, on, off: sn.one_hot(indices, 5, on, off),
        one_hot,
        lambda d, n, c: [d.integers(-1, 6, n, 7), d.normal(), d.normal()],
    ),
    Case(
        "OneHot/first axis",
        lambda indices: sn.one_hot(indices, 5, axis=0),
        lambda indices: one_hot(indices, 1.0, 0.0).T,
        lambda d, n, c: [d.integers(0, 5, n, dtype=np.int64)],
    ),
]

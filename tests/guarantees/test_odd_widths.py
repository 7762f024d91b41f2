"""A cut must gain time. Tests cannot time it, which `python -m benchmarks.widths` does."""

import re

import numpy as np

import slimnet as sn
from slimnet import slim


def steps_at(width):
    """Return the name of each step in the plan of a training step, and whether it is native."""
    with sn.Graph().as_default(), sn.Session() as session:
        x = sn.placeholder(sn.float32, [4, 8, 8, 3])
        with slim.arg_scope([slim.conv2d, slim.separable_conv2d], normalizer_fn=slim.batch_norm):
            y = slim.separable_conv2d(slim.conv2d(x, width, 3), width, 3, 1)
            y = slim.max_pool2d(y + slim.conv2d(y, width, 3), 2)
        loss = sn.reduce_mean(slim.fully_connected(slim.flatten(y), width))
        step = sn.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        session.run(sn.global_variables_initializer())
        text = session.explain(step, {x: np.ones(x.shape)})
    # Whether steps are gathered into a pipeline goes by their sizes and the number of threads.
    steps = re.findall(r"(?m)^ +(?! |[Pp]ipeline)(\S+)(.*)", text)
    return [(kind, "fallback" not in rest) for kind, rest in steps]


def test_an_odd_width_has_the_fusions_and_the_native_kernels_of_a_round_one():
    odd, whole = steps_at(37), steps_at(64)
    assert len(whole) > 20 and all(is_native for _, is_native in odd)
    assert set(odd) == set(whole) and len(odd) <= len(whole)

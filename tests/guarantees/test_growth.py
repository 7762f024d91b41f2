"""Work grows no faster than a graph, and memory not at all with the number of calls."""

import gc
import itertools
import pickle
import sys

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import blobs, mlp


def ladder(x, depth):
    """Each block doubles the number of paths to the input, and ties its channels to all others."""
    x = slim.fully_connected(x, 4, scope="first")
    for _ in range(depth):
        x = x + slim.fully_connected(sn.maximum(x, -x), 4)
    return slim.fully_connected(x, 2, None)


def count_calls(work):
    counter = itertools.count()
    sys.setprofile(lambda *_: next(counter))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(counter)


def stages(depth):
    """Return the number of function calls in each stage, which unlike its time is exact."""
    with sn.Graph().as_default(), sn.Session() as session:
        x, made = sn.placeholder(sn.float32, [None, 3]), []
        counts = {"build": count_calls(lambda: made.append(ladder(x, depth)))}
        sources = sn.trainable_variables()
        counts["gradients"] = count_calls(lambda: made.append(sn.gradients(made[0], sources)))
        session.run(sn.global_variables_initializer())
        counts["plan"] = count_calls(lambda: session.run(made, {x: np.ones((2, 3))}))
    model = sn.Model(lambda x: ladder(x, depth), (3,), seed=0)
    counts["analysis and cut"] = count_calls(lambda: model.prune({"first": [0]}))
    counts["save and load"] = count_calls(lambda: pickle.loads(pickle.dumps(model)))
    return counts


@pytest.mark.slow
def test_each_further_block_adds_the_same_work_to_every_stage():
    _, short, middle, long = map(stages, (1, 4, 24, 44))
    for stage in short:
        assert long[stage] - middle[stage] < 1.03 * (middle[stage] - short[stage]), stage


def long_calls():
    y = x = sn.placeholder(sn.float32, [2])
    for _ in range(600):
        y = sn.tanh(y)
    graph_def = x.graph.as_graph_def()
    return [lambda: sn.gradients(y, x), lambda: sn.import_graph_def(graph_def)]


def test_the_cycle_collector_does_not_walk_a_graph_again_and_again_as_a_call_builds_it():
    for call in long_calls():
        before = sum(generation["collections"] for generation in gc.get_stats())
        call()
        assert sum(generation["collections"] for generation in gc.get_stats()) - before <= 3


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_the_caller_set_it_even_after_an_error(is_enabled):
    x, thresholds = sn.constant(1.0), gc.get_threshold()
    (gc.enable if is_enabled else gc.disable)()
    try:
        sn.gradients(x * x, x)
        with pytest.raises(ValueError, match="grad_ys"):
            sn.gradients(x * x, x, [x, x])
        assert (gc.isenabled(), gc.get_threshold()) == (is_enabled, thresholds)
    finally:
        gc.enable()


@pytest.mark.slow
def test_fit_at_ever_new_batch_sizes_leaves_no_object_behind():
    model, (x, y) = sn.Model(mlp(), (4,), seed=0), blobs(60)

    def objects_after(sizes):
        for n in sizes:
            model.fit(x[:n], y[:n], epochs=1, batch_size=n)
        gc.collect()
        return len(gc.get_objects())

    first, second = objects_after(range(3, 8)), objects_after(range(8, 48))
    assert second - first < 20

"""A plan has single ops for what the graph spells out, forwards and backwards."""

from collections import Counter

import numpy as np
import pytest

import slimnet as sn
from tests.network.spellings import SPELLINGS, WIDTH, mean, released_norm, separate

STEPS = {"SequenceGRU": ("GruForward", "GruBackward")}
SPELLED = "Softmax", "Erf", "Tanh", "Rsqrt", "Sqrt"


def run_both_ways(fetches, x, shape=(2, 5, WIDTH)):
    """Check a run against one as written, and return how often each kind of step is in its plan."""
    feeds = {x: np.random.default_rng(0).normal(size=shape)}
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        # With a tensor fed that is no placeholder, a plan raises nothing.
        wanted = session.run(fetches, feeds | {sn.constant(0): 0})
        for found, value in zip(session.run(fetches, feeds), wanted, strict=True):
            np.testing.assert_allclose(found, value, atol=1e-10 * max(1, abs(value).max()))
        return Counter(line.split()[0] for line in session.explain(fetches, feeds).splitlines())


@pytest.fixture
def x():
    return sn.placeholder(sn.float64, [None, None, WIDTH])


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_and_its_gradients_become_single_steps_with_the_same_values(name, batch, x):
    network, wanted = SPELLINGS[name]
    y = network(sn.sin(x))
    grads = sn.gradients(sn.sin(y), [x, *sn.trainable_variables()], unconnected_gradients="zero")
    steps = run_both_ways([y, *grads], x, (batch, 5, WIDTH))
    for kind, count in Counter(wanted).items():
        assert [steps[step] for step in STEPS.get(kind, (kind, kind + "Grad"))] == [count] * 2
    # A mask's gradient goes through ordinary ops.
    has_mask_gradient = name in ("einsum", "learned mask")
    assert any(map(steps.get, SPELLED)) == (not wanted or has_mask_gradient)


def test_the_users_graph_keeps_its_ops_and_what_is_fetched_or_fed_inside_is_honoured(x):
    seen = []
    y = separate(x, after=lambda weights: seen.append(weights) or weights)
    assert run_both_ways([y], x)["Attention"] == 1
    assert run_both_ways([y, seen[0]], x)["Attention"] == 0
    assert "Attention" not in {op.type for op in x.graph.get_operations()}
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        feeds = {x: np.ones((1, 2, WIDTH)), seen[0]: np.zeros((1, 3, 2, 2))}
        assert not session.run(y, feeds).any()


@pytest.mark.parametrize("way", ["second", "by the weights", "stopped", "another loss"])
def test_gradients_that_see_the_inside_of_a_spelling_are_right(way, x):
    seen = []
    y = sn.sin(separate(released_norm(x), after=lambda weights: seen.append(weights) or weights))
    grads = {
        "second": lambda: sn.gradients(sn.gradients(y, x)[0] ** 2, x),
        "by the weights": lambda: sn.gradients(y, [seen[0], x]),
        "stopped": lambda: sn.gradients(y, x, stop_gradients=seen),
        "another loss": lambda: sn.gradients([y, seen[0]], x, [None, seen[0][..., ::-1] * 0 + 1]),
    }[way]()
    assert run_both_ways(grads, x)["LayerNormGrad"] == (way != "second")


def test_an_offset_whose_gradient_is_that_of_the_result_is_right():
    x, offset = sn.placeholder(sn.float64, [1, WIDTH]), sn.Variable(np.ones((1, WIDTH)))
    centred = x - mean(x)
    y = centred * sn.rsqrt(mean(centred * centred)) + offset
    run_both_ways([y, *sn.gradients(sn.sin(y), [x, offset])], x, (1, WIDTH))

import math

import numpy as np
import pytest

import slimnet as sn
from slimnet._base import philox
from tests.ops import oracles

ONES = 0xFFFFFFFF


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        # The known answers that come with Random123, the library of Philox's authors.
        ([0] * 4, [0] * 2, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ([ONES] * 4, [ONES] * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_the_oracle_is_philox(counter, key, expected):
    assert oracles.philox(counter, key) == expected


def test_the_stream_uses_every_word_of_the_key_and_of_the_draw():
    words = philox.words(np, 0x299F31D0_A4093822, 0x03707344_13198A2E, 3).tolist()
    for index, block in enumerate(words):
        counter = [index, 0, 0x13198A2E, 0x03707344]
        assert tuple(block) == oracles.philox(counter, [0xA4093822, 0x299F31D0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_run_takes_the_next_draw_whatever_plan_it_uses(dtype):
    size = sn.placeholder(sn.int32, [])
    noise, session = sn.random_uniform([size], dtype=dtype, seed=3), sn.Session()
    for draw, count in enumerate([7, 7, 2, 7]):
        expected = oracles.uniform(3, [count], dtype, draw)
        np.testing.assert_array_equal(session.run(noise, {size: count}), expected)


def test_the_numbers_do_not_depend_on_the_threads():
    sn.set_random_seed(1)
    shape = [200_003]
    draws = [
        sn.random_uniform(shape),
        sn.truncated_normal(shape),
        sn.nn.dropout(sn.ones(shape), 0.5),
    ]
    one, three = (
        sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=n)).run(draws) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize(("graph_seed", "op_seed"), [(0, None), (None, 0), (0, 0), (-1, 2**70)])
def test_any_seed_makes_sessions_repeat(graph_seed, op_seed):
    sn.set_random_seed(graph_seed)
    noise = sn.random_normal([8], seed=op_seed)
    np.testing.assert_array_equal(sn.Session().run(noise), sn.Session().run(noise))


def test_without_a_seed_sessions_differ():
    noise = sn.random_normal([8])
    assert not np.array_equal(sn.Session().run(noise), sn.Session().run(noise))


def test_equal_ops_under_one_graph_seed_are_independent():
    sn.set_random_seed(5)
    draws = sn.Session().run([sn.truncated_normal([20_000]) for _ in range(4)])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.03)


def normal_cdf(x):
    return 0.5 + 0.5 * np.vectorize(math.erf)(x / math.sqrt(2))


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda shape: sn.random_uniform(shape, 2, 6, seed=0), lambda x: (x - 2) / 4),
        (lambda shape: sn.random_normal(shape, 1, 3, seed=0), lambda x: normal_cdf((x - 1) / 3)),
        (
            lambda shape: sn.truncated_normal(shape, seed=0),
            lambda x: (normal_cdf(x) - normal_cdf(-2)) / (1 - 2 * normal_cdf(-2)),
        ),
    ],
)
def test_the_numbers_follow_their_distribution(draw, cdf):
    count = 40_000
    shares = cdf(np.sort(sn.Session().run(draw([count]))).astype(float))
    # Kolmogorov and Smirnov's bound at a significance of 0.1 %.
    assert np.abs(shares - np.arange(count) / count).max() < 1.95 / math.sqrt(count)


def test_dropout_and_its_gradient_share_one_mask():
    x = sn.placeholder(sn.float32)
    y = sn.nn.dropout(x, rate=0.75)
    values, slopes = sn.Session().run([y, *sn.gradients(y, x)], {x: np.ones(10_000)})
    np.testing.assert_array_equal(values, slopes)
    assert set(values.tolist()) == {0, 4} and abs(values.mean() - 1) < 0.15


@pytest.mark.parametrize("keep", [0, -0.5, 1.5, np.nan])
def test_a_fed_chance_out_of_range_fails_the_run(keep):
    chance = sn.placeholder(sn.float32, [])
    with pytest.raises(sn.errors.InvalidArgumentError, match="chance to keep"):
        sn.Session().run(sn.nn.dropout(sn.ones([4]), chance), {chance: keep})

"""A plan with pipelines gives what the same plan gives step by step."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._cpu import bands, chunking, convolution_rules, threads


@pytest.fixture(autouse=True)
def small_batches_are_piped(monkeypatch):
    monkeypatch.setattr(chunking, "LEAST_THREAD_BYTES", 0)
    monkeypatch.setattr(threads, "_CYCLES_PER_THREAD", 1)


def run(fetches, feeds, n_threads, monkeypatch, piped):
    """Return the values of two runs of a fresh session, and the plan."""
    config = sn.ConfigProto(intra_op_parallelism_threads=n_threads)
    with monkeypatch.context() as patch, sn.Session(config=config) as session:
        if not piped:
            patch.setattr(chunking, "MOST_IMAGE_BYTES", 0)
        session.run(sn.global_variables_initializer())
        values = [session.run(fetches, feeds) for _ in range(2)]
        return values, session.explain(fetches, feeds)


def compare(fetches, feeds, n_threads, monkeypatch, tolerance):
    (expected, _), plain = run(fetches, feeds, n_threads, monkeypatch, piped=False)
    (actual, again), plan = run(fetches, feeds, n_threads, monkeypatch, piped=True)
    assert "pipeline" in plan
    assert "pipeline" not in plain
    for got, repeated, wanted in zip(actual, again, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
        np.testing.assert_array_equal(got, repeated)
    return plan


def random_network(rng, x):
    """Return some of the tensors of a random network, the last of which is its output."""
    draw = lambda low, high: int(rng.integers(low, high + 1))  # noqa: E731

    def conv(x, width=None, stride=None, **options):
        norm = slim.batch_norm if draw(0, 2) else None
        return slim.conv2d(
            x, width or draw(1, 20), [1, 3, 3, 5][draw(0, 3)], stride or draw(1, 2),
            normalizer_fn=norm, normalizer_params={"scale": True}, **options,
        )  # fmt: skip

    def depthwise(x):
        return slim.separable_conv2d(
            x, None, [3, 3, 5][draw(0, 2)], 1, draw(1, 2), normalizer_fn=slim.batch_norm
        )

    def residual(x):
        width, stride = draw(1, 20), draw(1, 2)
        inner = conv(conv(x, stride=stride), width, 1, activation_fn=None)
        return sn.nn.relu(inner + conv(x, width, stride, activation_fn=None))

    def excite(x):
        mean = sn.reduce_mean(x, [1, 2], keepdims=True)
        return x * slim.conv2d(mean, x.shape[3], 1, activation_fn=sn.sigmoid)

    parts = [
        conv, depthwise, residual, excite,
        lambda x: x + conv(x, x.shape[3], 1),
        lambda x: slim.max_pool2d(conv(x, stride=1), draw(2, 3), padding="SAME"),
        lambda x: slim.avg_pool2d(x, 3, 1, padding="SAME"),
        lambda x: sn.tanh(x * 0.5) - sn.reduce_mean(x, 0),
        lambda x: sn.concat([x, conv(x, stride=1)], 3),
        lambda x: slim.conv2d_transpose(x, draw(1, 9), 3, 2),
    ]  # fmt: skip
    tensors = [conv(conv(x, stride=1))]
    for _ in range(draw(1, 4)):
        tensors.append(parts[draw(0, len(parts) - 1)](tensors[-1]))
    return [y for y in tensors[:-1] if not draw(0, 3)] + tensors[-1:]


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_and_their_gradients_are_as_without_pipelines(
    seed, instruction_set, monkeypatch
):
    rng = np.random.default_rng([seed, len(instruction_set)])
    for n_threads, batch in ((1, 5), (2, 14), (3, 29)):
        monkeypatch.setattr(chunking, "CHUNK_BYTES", 4 ** rng.integers(5, 10))
        monkeypatch.setattr(bands, "BAND_BYTES", 4 ** rng.integers(4, 10))
        winograd = rng.random() < 0.5
        monkeypatch.setattr(
            convolution_rules, "_winograd_cost", lambda *_, w=winograd, **__: 0 if w else np.inf
        )
        with sn.Graph().as_default():
            sn.set_random_seed(seed)
            images = rng.standard_normal((batch, *rng.integers(5, 12, 2), rng.integers(1, 4)))
            x = sn.placeholder(sn.float64, images.shape)
            outputs = random_network(rng, x)
            loss = sn.reduce_mean(sn.sin(outputs[-1]))
            fetches = [loss, *outputs, *sn.gradients(loss, [x, *sn.trainable_variables()])]
            compare(fetches, {x: images}, n_threads, monkeypatch, 1e-10)


def normalized_layers(batch, n_layers):
    images = np.random.default_rng(0).standard_normal((batch, 12, 12, 8), np.float32)
    y = x = sn.placeholder(sn.float32, images.shape)
    sn.set_random_seed(1)
    for _ in range(n_layers):
        y = slim.conv2d(y, 8, 3, normalizer_fn=slim.batch_norm)
    return sn.gradients(sn.reduce_mean(sn.square(y - 1)), sn.trainable_variables()), {x: images}


def arena_bytes(plan):
    return int(plan.split("arena ")[1].split()[0].replace(",", ""))


def test_training_keeps_one_tensor_for_each_layer_with_batch_norm(instruction_set, monkeypatch):
    fetches, feeds = normalized_layers(256, 8)
    plan = compare(fetches, feeds, 2, monkeypatch, 1e-4)
    assert arena_bytes(plan) < 12 * next(iter(feeds.values())).nbytes


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_pixel_in_a_later_chunk_spoils_only_its_own_gradients(poison, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1)
    images = np.random.default_rng(0).standard_normal((24, 12, 12, 16), np.float32)
    images[7, 5, 5, 3] = poison
    x, filters = sn.placeholder(sn.float32, images.shape), sn.ones([3, 3, 16, 16])
    y = sn.nn.conv2d(2 * x, filters, 1, "SAME")
    fetches = sn.gradients(y, filters, sn.cos(sn.where(sn.is_finite(x), x, sn.zeros_like(x))))
    assert "winograd" in compare(fetches, {x: images}, 1, monkeypatch, 1e-5)
    (((gradient,), _), _) = run(fetches, {x: images}, 1, monkeypatch, piped=True)
    assert np.isfinite(gradient).all((0, 1, 3)).tolist() == [i != 3 for i in range(16)]


def test_a_tensor_that_is_both_images_and_a_filter_is_not_overwritten(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1)
    rng = np.random.default_rng(0)
    a, b = (sn.placeholder(sn.float64, [4, 4, 4, 4]) for _ in range(2))
    y = sn.nn.conv2d(b, a, 1, "SAME") * sn.exp(a)
    feeds = {x: rng.standard_normal((4, 4, 4, 4)) for x in (a, b)}
    compare([y], feeds, 1, monkeypatch, 1e-12)


def test_images_may_be_broadcast_to_a_higher_rank(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1)
    rng = np.random.default_rng(0)
    x, stack = sn.placeholder(sn.float64, [4, 5, 5, 3]), rng.standard_normal((4, 1, 5, 5, 3))
    y = sn.tanh(sn.exp(x)) + stack
    compare([y], {x: rng.standard_normal(x.shape.as_list())}, 1, monkeypatch, 1e-12)


def test_a_trace_has_a_time_for_each_stage():
    fetches, feeds = normalized_layers(8, 2)
    session, metadata = sn.Session(), sn.RunMetadata()
    session.run(sn.global_variables_initializer())
    session.run(fetches, feeds, sn.RunOptions(trace_level=sn.RunOptions.FULL_TRACE), metadata)
    plan, steps = session.explain(fetches, feeds), metadata.step_stats.dev_stats[0].node_stats
    assert "pipeline" in plan
    assert len(steps) == int(plan.split()[0])
    starts = [step.all_start_nanos for step in steps]
    assert starts == sorted(starts)

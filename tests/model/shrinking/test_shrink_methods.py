"""`shrink` by MorphNet's regularizer, to a budget of time, and the picture of a run."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model.shrinking import timing
from slimnet._pruning.costs import cost_of

(X, Y), TEST = sn.datasets.digits()


def cnn(x, **options):
    x = slim.conv2d(x, 16, 3, scope="a", **options)
    x = slim.conv2d(x, 24, 3, stride=2, scope="b", **options)
    x += slim.conv2d(x, 24, 1, scope="c", **options)
    return slim.fully_connected(slim.flatten(x), 10, activation_fn=None, scope="logits")


def with_gammas(x):
    return cnn(x, normalizer_fn=slim.batch_norm, normalizer_params={"scale": True})


def model_of(network=cnn, seed=0):
    return sn.Model(network, (8, 8, 1), seed=seed)


@pytest.mark.parametrize("network", [cnn, with_gammas])
def test_morphnet_lands_on_the_budget_and_is_accurate(network):
    model = model_of(network)
    small = model.shrink(X, Y, sn.Budget(flops=0.2), epochs=12, batch_size=32, method="morphnet")
    assert 0.18 < small.cost.flops / model.cost.flops <= 0.2
    assert small.evaluate(*TEST)["accuracy"] > 0.92


def test_morphnet_empties_channels_before_it_cuts_them():
    def network(x):
        x = slim.fully_connected(slim.flatten(x), 128, scope="hidden")
        return slim.fully_connected(x, 10, activation_fn=None)

    model = model_of(network)
    model.fit(X, Y, epochs=10)
    course = model.shrink(X, Y, sn.Budget(params=0.2), epochs=60, method="morphnet").report.course
    cut = np.flatnonzero(np.diff(course["params"]))[0] + 1
    # Taking four fifths of the units from the dense model would multiply its loss many times.
    assert max(course["loss"][cut : cut + 2]) < 1.5 * np.mean(course["loss"][cut - 3 : cut])


def test_morphnet_meets_the_budget_and_the_options_in_a_run_of_one_step():
    model, options = model_of(), {"keep": ["a"], "round_to": 4, "method": "morphnet"}
    small = model.shrink(X[:8], Y[:8], sn.Budget(flops=0.5), epochs=1, **options)
    assert small.cost.flops <= model.cost.flops / 2
    assert small.widths["a"] == 16 and small.widths["b"] % 4 == 0
    assert model.shrink(X[:8], Y[:8], sn.Budget(1), epochs=1, **options).widths == model.widths
    with pytest.raises(ValueError, match="'taylor' or 'morphnet', not 'magic'"):
        model.shrink(X, Y, sn.Budget(0.5), epochs=1, method="magic")


@pytest.mark.parametrize("n_batches", [5, 13])
def test_a_resumed_morphnet_run_ends_on_the_same_bits(tmp_path, n_batches):
    def shrunk(seed, limit=None, **options):
        calls = iter(range(limit or 100))

        def augment(x, y, rng):
            if next(calls, None) is None:
                raise TimeoutError
            return x, y

        options |= {"epochs": 4, "batch_size": 16, "method": "morphnet", "augment": augment}
        return model_of(seed=seed).shrink(X[:64], Y[:64], sn.Budget(0.3), **options)

    with pytest.raises(TimeoutError):
        shrunk(0, n_batches, logdir=tmp_path)
    resumed, unbroken = shrunk(1, logdir=tmp_path, resume=True), shrunk(0)
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())
    assert resumed.report.course == unbroken.report.course


@pytest.fixture
def share_of(monkeypatch):
    """Replace the clock by a machine that has an overhead, and is not linear in the FLOPs."""

    def seconds(flops):
        return 100 + flops**0.5

    def latencies(*predictors):
        return [seconds(cost_of(predictor.state.network).flops) for predictor in predictors]

    monkeypatch.setattr(timing, "latencies", latencies)
    return lambda small, model: seconds(small.cost.flops) / seconds(model.cost.flops)


@pytest.mark.parametrize("method", ["taylor", "morphnet"])
@pytest.mark.parametrize("target", [0.45, 0.8])
def test_a_latency_budget_ends_just_under_what_the_clock_says(share_of, target, method):
    model = model_of()
    small = model.shrink(X, Y, sn.Budget(latency=target), epochs=2, method=method)
    assert 0.9 * target <= share_of(small, model) <= target


def test_all_the_limits_hold_beside_a_latency(share_of):
    model = model_of()
    for flops, latency in ((0.1, 0.9), (0.9, 0.5)):
        small = model.shrink(X[:200], Y[:200], sn.Budget(flops, latency=latency), epochs=2)
        assert small.cost.flops <= flops * model.cost.flops
        assert share_of(small, model) <= latency


def test_a_latency_out_of_reach_is_refused_before_training():
    with pytest.raises(ValueError, match=r"at its smallest widths, is \S+ of the present latency"):
        model_of().shrink(X, Y, sn.Budget(latency=1e-6), epochs=1)
    with pytest.raises(ValueError, match="`latency` is a fraction up to 1"):
        sn.Budget(latency=5)


def test_each_layer_is_priced_by_a_step_of_the_plan():
    model = model_of(with_gammas)
    times = timing._nanoseconds_by_op(model._predictor)
    assert {"a/Conv2D", "b/Conv2D", "c/Conv2D", "logits/MatMul"} <= times.keys()


def test_the_course_of_a_run_is_kept_and_drawn(tmp_path):
    small = model_of().shrink(X[:60], Y[:60], sn.Budget(0.3), epochs=5, batch_size=2)
    small.save(tmp_path / "small.slimnet")
    report = sn.load(tmp_path / "small.slimnet").report
    course = report.course
    assert (len(course["step"]), course["step"][-1]) == (100, 150)
    assert course["flops"] == sorted(course["flops"], reverse=True)
    assert (course["flops"][0], course["flops"][-1]) == (report.cost_before.flops, small.cost.flops)
    last_epoch = np.average(course["loss"][80:], weights=np.diff(course["step"][79:]))
    assert last_epoch == pytest.approx(report.history["loss"][-1])

    pytest.importorskip("matplotlib").use("Agg")
    figure = report.plot()
    figure.savefig(tmp_path / "report.png")
    widths, cost, loss = figure.axes
    wanted = [*report.widths_before.values(), *report.widths_after.values()]
    assert [bar.get_width() for bar in widths.patches] == wanted
    assert cost.lines[0].get_ydata()[-1] == 100 * small.cost.flops / report.cost_before.flops
    assert list(loss.lines[0].get_ydata()) == course["loss"]
    assert len(small.prune({}).report.plot().axes) == 1

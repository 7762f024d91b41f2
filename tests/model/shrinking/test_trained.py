"""Shrinking a trained model keeps what it knows, whatever its scales and its file."""

import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet._data.examples import TRUST
from slimnet._model.shrinking import cutting
from slimnet._model.shrinking.lessons import Lessons
from tests.model.networks import digits, linear, mlp

(X, Y), TEST = digits()
HALF = sn.Budget(flops=0.5)


def normed(x):
    for index, (width, stride) in enumerate([(16, 1), (24, 2), (32, 1)]):
        x = slim.conv2d(x, width, 3, stride, normalizer_fn=slim.batch_norm, scope=f"c{index}")
    return sn.nn.softmax(linear(10)(sn.reduce_mean(x, [1, 2])))


@functools.cache
def classifier():
    model = sn.Model(normed, (8, 8, 1), seed=0)
    model.fit(255 * X, Y, epochs=12)
    return model


def through(model, path):
    model.export(path)
    return sn.load(path)


def accuracy(model):
    return model.evaluate(255 * TEST[0], TEST[1])["accuracy"]


@pytest.mark.parametrize("ending", [None, ".tflite", ".onnx", ".pb"])
def test_half_the_flops_cost_little_with_or_without_labels(ending, tmp_path):
    model = through(classifier(), tmp_path / f"m{ending}") if ending else classifier()
    alone, labelled = (model.shrink(255 * X[:400], y, HALF, epochs=5) for y in (None, Y[:400]))
    assert min(accuracy(alone), accuracy(labelled)) > accuracy(model) - 0.02 > 0.95
    assert list(alone.get_weights()) == list(model.get_weights())
    assert alone.report.agreement > 0.9 and "agreement (equal classes)" in str(alone.report)
    assert all(width % 4 == 0 for width in list(alone.widths.values())[:3])


def test_many_labels_take_a_student_past_its_teacher_in_one_epoch():
    x = np.random.default_rng(0).normal(size=(8000, 3)).astype(np.float32)
    y = np.sin(x[:, :1]) + x[:, 1:2]
    model = sn.Model(mlp((48, 48), 1), (3,), loss="mse", seed=0)
    # The teacher knows the task but for an offset, of which a steady weight would keep a quarter.
    model.fit(x, y + 0.3, epochs=2)
    small = model.shrink(x, y, sn.Budget(flops=0.1), epochs=1)
    assert abs(np.mean(small.predict(x) - y)) < 0.05


def wave(x):
    return np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:]


POINTS, OTHER_POINTS = np.random.default_rng(0).normal(size=(2, 4000, 3)).astype(np.float32)


def wave_error(model, law=wave):
    return np.square(model.predict(OTHER_POINTS) - law(OTHER_POINTS)).mean()


@functools.cache
def wave_model(keep=1.0):
    def network(x):
        for _ in range(2):
            x = slim.dropout(slim.fully_connected(x, 64), keep)
        return linear(1)(x)

    model = sn.Model(network, (3,), loss="mse", seed=0)
    model.fit(POINTS, wave(POINTS), epochs=15)
    return model


@pytest.mark.slow
def test_dropout_does_not_blur_what_the_teacher_shows(tmp_path):
    models = wave_model(0.8), through(wave_model(0.8), tmp_path / "m.onnx")
    own, exported = (x.shrink(POINTS, wave(POINTS), sn.Budget(flops=0.1), epochs=3) for x in models)
    assert wave_error(own) == pytest.approx(wave_error(exported), rel=0.1)


def test_a_few_labels_mend_what_the_teacher_always_gets_wrong():
    def law(x):
        return 1.3 * wave(x) + 0.5

    small = wave_model().shrink(POINTS[:400], law(POINTS[:400]), HALF, epochs=10)
    assert wave_error(small, law) < 0.05 * wave_error(wave_model(), law)


def test_a_few_noisy_labels_do_little_harm():
    x, budget = POINTS[:400], sn.Budget(flops=0.15)
    noisy = wave(x) + np.random.default_rng(1).normal(size=(400, 1))
    # Examples that were held out would bring back the untrained result, and hide the harm.
    options = {"epochs": 20, "validation_data": (x, noisy)}
    alone, labelled = (wave_model().shrink(x, y, budget, **options) for y in (None, noisy))
    assert wave_error(labelled) < wave_error(alone) + 0.007


@pytest.mark.slow
def test_a_long_run_cuts_at_once_unless_that_would_ruin_the_model():
    def n_costs(flops):
        widths, budget = set(), sn.Budget(flops=flops)
        options = {"epochs": 20, "batch_size": 16, "callback": lambda *a: widths.add(a[2].cost)}
        wave_model().shrink(POINTS[:1500], None, budget, **options)
        return len(widths)

    assert n_costs(0.2) == 1 < n_costs(20)


def test_a_slight_cut_on_one_class_keeps_the_others():
    small = classifier().shrink(255 * X[Y == 1][:30], None, sn.Budget(flops=0.95), epochs=3)
    assert accuracy(small) > 0.9


@functools.cache
def surrogate():
    x = np.random.default_rng(0).normal(size=(600, 3))
    model = sn.Model(mlp((48, 48), 2), (3,), loss="mse", seed=0)
    model.fit(x, y := np.column_stack([x[:, 0] * x[:, 1], np.sin(x[:, 2])]), epochs=40)
    return model, x, y


def rescaled(seed, spread):
    """Return the surrogate with each input, unit and output on its own scale."""
    rng, weights = np.random.default_rng(seed), surrogate()[0].get_weights()
    scales = [10.0 ** rng.uniform(-spread, spread, width) for width in (3, 48, 48, 2)]
    for scope, before, after in zip(("fc1", "fc2", "out"), scales, scales[1:], strict=False):
        weights[f"{scope}/weights"] *= after / before[:, None]
        weights[f"{scope}/biases"] *= after
    model = sn.Model(mlp((48, 48), 2), (3,), loss="mse", seed=0)
    model.set_weights(weights)
    return model, scales[0], scales[-1]


@functools.cache
def errors(job, seed, spread):
    (model, of_x, of_y), (_, x, y) = rescaled(seed, spread), surrogate()
    if job == "fit":
        y = y + np.tanh(x[:, 1:])
        model.fit(x * of_x, y * of_y, epochs=5)
    else:
        labels = y * of_y if job == "labels" else None
        model = model.shrink(x * of_x, labels, sn.Budget(flops=0.2), epochs=5)
    return np.square(model.predict(x * of_x) / of_y - y).mean() / y.var()


@pytest.mark.parametrize(
    "job", ["fit", pytest.param("labels", marks=pytest.mark.slow), "no labels"]
)
@settings(max_examples=4)
@given(seed=st.integers(0, 999), spread=st.sampled_from([1, 3, 6]))
def test_no_scale_of_an_input_a_unit_or_an_output_matters(job, seed, spread):
    assert errors(job, 0, 0) < 0.03
    assert errors(job, seed, spread) == pytest.approx(errors(job, 0, 0), rel=0.2)


def hidden(x):
    return slim.fully_connected(slim.fully_connected(x, 48, scope="fc1"), 48, scope="fc2")


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.slow
def test_nor_does_that_of_a_step_which_is_added_to_the_input(has_labels):
    (original, x, y), found = surrogate(), []
    for step in (0.1, 1e-4):
        model = sn.Model(
            lambda x, step=step: x[:, :2] + step * linear(2)(hidden(x)), (3,), loss="mse", seed=0
        )
        model.set_weights(original.get_weights())
        labels = x[:, :2] + step * y if has_labels else None
        cut, small = (
            model.shrink(x, labels, sn.Budget(flops=0.08), epochs=40, learning_rate=rate)
            for rate in (0, None)
        )
        found.append([np.std((each.predict(x) - x[:, :2]) / step - y) for each in (cut, small)])
    assert found[0][1] < 0.95 * found[0][0]
    assert found[1] == pytest.approx(found[0], rel=0.1)


@pytest.mark.slow
def test_a_short_run_on_many_layers_takes_a_lower_rate(monkeypatch):
    rates, found = [], cutting.recipe_after_cuts

    def spy(run, teaching, small, lost):
        changes = found(run, teaching, small, 1)
        rates.append(changes["peak_rate"])
        return changes

    monkeypatch.setattr(cutting, "recipe_after_cuts", spy)
    model, x, _ = surrogate()
    for epochs in (3, 6, 30, 60):
        model.shrink(x[:32], None, HALF, epochs=epochs)
    assert rates == pytest.approx([0.0032, 0.0064, 0.008, 0.008])


def over_time(x):
    return sn.transpose(linear(2)(hidden(sn.transpose(x, [0, 2, 1]))), [0, 2, 1])


def series(x):
    return x.reshape(100, 6, -1).transpose(0, 2, 1)


# Each has the two outputs on its second axis: a network, its input's shape and its data's layout.
LAYOUTS = {
    "channels first": (over_time, (3, 6), series),
    "open length": (over_time, (3, None), series),
    "reshaped": (
        lambda x: sn.reshape(linear(2)(hidden(x[..., 0])), [-1, 2, 1]),
        (3, 1),
        np.atleast_3d,
    ),
}


@pytest.mark.parametrize("job", ["fit", "new units", "labels", "no labels"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_nor_does_that_of_an_output_whose_channels_are_not_last(job, layout, tmp_path):
    (network, shape, laid_out), (original, x, y), found = LAYOUTS[layout], surrogate(), []
    for scale in np.array([[1, 1], [1e4, 1e-4]]):
        model, own = sn.Model(network, shape, seed=0), 7 * scale if "new" in job else scale
        weights = original.get_weights()
        model.set_weights({name: w * scale if "out" in name else w for name, w in weights.items()})
        model, inputs = through(model, tmp_path / "m.onnx"), laid_out(x)
        targets = laid_out((y + x[:, 1:] / 9) * own)
        if "labels" in job:
            labels = None if "no" in job else targets
            model = model.shrink(inputs, labels, sn.Budget(flops=0.2), epochs=20)
        else:
            model.fit(inputs, targets, epochs=20)
        rmse = np.square(model.predict(inputs) - targets).mean((0, 2)) ** 0.5
        assert model.evaluate(inputs, targets, details=True)["rmse"] == pytest.approx(rmse, 1e-3)
        found.append(rmse / own)
    assert found[0].max() < 0.2
    assert found[1] == pytest.approx(found[0], rel=0.2)


@pytest.mark.parametrize("ending", [".tflite", ".onnx"])
def test_a_file_of_tiny_targets_shrinks_with_no_word_of_its_loss(ending, tmp_path):
    _, x, y = surrogate()
    model = sn.Model(mlp((48, 48), 1), (3,), loss="mse", seed=0, standardize=True)
    model.fit(x, 1e-6 * y[:, 0], epochs=30)
    small = through(model, tmp_path / f"m{ending}").shrink(x, None, HALF, epochs=5)
    assert small.report.agreement_kind == "R²" and small.report.agreement > 0.99
    assert np.std(1e6 * small.predict(x)[:, 0] - y[:, 0]) < 0.1 * y[:, 0].std()


def test_agreement_is_measured_on_examples_that_were_not_trained_on():
    (model, x, _), seen = surrogate(), set()

    def note(x, y, rng):
        seen.update(x[:, 0].tolist())
        return x, y

    small = model.shrink(x, None, sn.Budget(flops=0.1), epochs=1, augment=note)
    held = x[[value not in seen for value in x[:, 0].astype(np.float32).tolist()]]
    ours, theirs = small.predict(held), model.predict(held)
    explained = 1 - np.square(ours - theirs).mean(0) / theirs.var(0)
    assert len(held) == 37 and small.report.agreement == pytest.approx(explained.mean(), 1e-4)


@pytest.mark.parametrize("epochs", [1, 60])
def test_training_never_leaves_the_result_worse_than_the_cuts_alone(epochs):
    model, x, _ = surrogate()
    assert model.shrink(x, None, HALF, epochs=epochs, learning_rate=5).report.agreement > 0.98


def test_a_ruined_result_is_an_error_unless_there_are_too_few_examples_to_tell():
    model = sn.Model(mlp((32, 32), 10), (8, 8, 1), seed=0)
    model.fit(X, Y, epochs=10)
    # Layers that may not move cannot make up for anything.
    options = {"epochs": 1, "freeze": ["fc2", "out"], "learning_rate": 0}
    with pytest.raises(ValueError, match=r"no better than a constant guess.*a larger budget"):
        model.shrink(X, Y, sn.Budget(flops=150), **options)
    assert model.shrink(X[:8], Y[:8], sn.Budget(flops=150), **options).cost.flops <= 150


def test_labels_of_another_task_overrule_the_teacher():
    small = classifier().shrink(255 * X, (Y + 1) % 10, HALF, epochs=5)
    assert small.evaluate(255 * TEST[0], (TEST[1] + 1) % 10)["accuracy"] > 0.93


@pytest.mark.slow
def test_refitting_takes_memory_in_proportion_to_the_weights():
    def network(x):
        maps = slim.conv2d(x, 8, 3), slim.conv2d(x, 8, 3, 2)
        return linear(3)(sn.concat(list(map(slim.flatten, maps)), 1))

    x = np.random.default_rng(0).random((48, 48, 48, 1), np.float32)
    model = sn.Model(network, x.shape[1:], seed=0)
    tracemalloc.start()
    model.shrink(x, None, HALF, epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(("epochs", "share"), [(1, 0.5), (2, 1.0)])
def test_beside_many_labels_the_teacher_counts_on_every_example_only_if_cached(
    epochs, share, monkeypatch
):
    x = np.random.default_rng(0).normal(size=(4608, 4)).astype(np.float32)
    model = sn.Model(lambda x: slim.linear(slim.relu(x, 8), 1), (4,), loss="mse", seed=0)
    trusts, prepare = [], Lessons.prepare

    def watched(*arguments):
        trusts.append((part := prepare(*arguments)).columns[TRUST])
        return part

    monkeypatch.setattr(Lessons, "prepare", watched)
    model.shrink(x, model.predict(x), sn.Budget(flops=0.8), epochs=epochs)
    assert np.mean(np.concatenate(trusts) > 0) == share

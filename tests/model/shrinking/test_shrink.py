import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import assert_same_weights, blobs, cnn, digits, linear, mlp


def few_digits(n=40):
    return tuple(array[:n] for array in digits()[0])


def test_shrink_from_scratch_learns_and_reports():
    (x, y), test = digits()
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    small = model.shrink(x, y, sn.Budget(flops=0.3), epochs=6, validation_data=test)
    assert_same_weights(model, sn.Model(cnn, (8, 8, 1), seed=0))
    report = small.report
    assert model.report is None
    assert report.accuracy_before < 0.3 < 0.85 < report.accuracy_after
    assert (
        report.accuracy_after
        == small.evaluate(*test)["accuracy"]
        == report.history["val_accuracy"][-1]
    )
    assert (report.widths_before, report.widths_after) == (model.widths, small.widths)
    assert (report.cost_before, report.cost_after) == (model.cost, small.cost)
    assert report.uncut == {"out": "it is tied to the outputs"}
    assert small.get_weights()["conv2/weights"].shape[2:] == (*small.widths.values(),)[:2]
    for word in ("conv1", f"{small.cost.flops:,}", "latency", f"{report.accuracy_after:.2%}"):
        assert word in str(report)


@pytest.mark.parametrize("epochs", [1, 5])
@pytest.mark.parametrize(
    "limits", [{"flops": 0.4}, {"params": 0.25}, {"flops": 9000}, {"flops": 0.5, "params": 600}]
)
def test_the_budget_is_met_closely_however_short_the_run(limits, epochs):
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    small = model.shrink(*few_digits(), sn.Budget(**limits), epochs=epochs, round_to=1)
    used = [
        getattr(small.cost, name) / (limit if limit > 1 else limit * getattr(model.cost, name))
        for name, limit in limits.items()
    ]
    assert 0.95 < max(used) <= 1


def test_a_budget_that_is_met_already_cuts_nothing():
    model = sn.Model(mlp(), (4,))
    for budget in (sn.Budget(flops=1), sn.Budget(params=1e9)):
        assert model.shrink(*blobs(), budget, epochs=1).cost == model.cost


def test_a_budget_out_of_reach_is_refused_with_the_least_cost():
    model = sn.Model(mlp((16, 8)), (4,))
    with pytest.raises(ValueError, match=r"allows 10 FLOPs.* is 16 FLOPs"):
        model.shrink(*blobs(), sn.Budget(flops=10), epochs=1)
    assert model.shrink(*blobs(), sn.Budget(flops=16), epochs=1).widths == {
        "fc1": 1,
        "fc2": 1,
        "out": 3,
    }
    with pytest.raises(ValueError, match=r"is 166 FLOPs(?s:.*)fc1: `keep` spares it"):
        model.shrink(*blobs(), sn.Budget(flops=100), epochs=1, keep=["fc1"])
    with pytest.raises(ValueError, match="is 30 FLOPs"):
        sn.Model(linear(3), (5,)).shrink(np.ones((1, 5)), [0], sn.Budget(flops=0.5), epochs=1)


def test_the_channels_that_matter_are_the_ones_kept_with_their_weights():
    x, y = blobs(200)
    model = sn.Model(mlp(), (4,), seed=0)
    weights, useful = model.get_weights(), [2, 7, 11]
    weights["out/weights"] *= 1e-4
    weights["fc1/weights"][:, useful], weights["out/weights"][useful] = np.eye(4, 3), np.eye(3)
    model.set_weights(weights)
    small = model.shrink(x, y, sn.Budget(flops=3 / 16), epochs=4, learning_rate=0)
    assert small.report.kept["fc1"] == useful
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=0.01)


@pytest.mark.parametrize(
    "optimizer", [sn.train.MomentumOptimizer(0.05, 0.9), sn.train.AdamOptimizer(0.01)]
)
def test_cutting_dead_channels_leaves_the_optimizer_on_its_course(optimizer):
    x, y = blobs()
    model, dead = sn.Model(mlp((8,)), (4,), seed=0, dtype="float64"), [0, 3, 4, 6]
    model.set_weights({"fc1/biases": np.where(np.isin(range(8), dead), -100, 1)})
    options = {"epochs": 6, "batch_size": 16, "optimizer": optimizer}
    small = model.shrink(x, y, sn.Budget(flops=0.5), **options)
    model.fit(x, y, **options)
    assert small.report.kept["fc1"] == [1, 2, 5, 7]
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=1e-10)


def test_keep_spares_a_scope_and_what_is_tied_to_it():
    def network(x):
        x = slim.fully_connected(x, 16, scope="stem")
        with sn.variable_scope("block"):
            x += slim.fully_connected(x, 16, scope="inner")
        return linear(3)(slim.fully_connected(x, 32, scope="block2"))

    model = sn.Model(network, (4,), seed=0)
    small = model.shrink(*blobs(), sn.Budget(flops=0.6), epochs=1, keep=["block"])
    assert small.widths == {"stem": 16, "block/inner": 16, "block2": 12, "out": 3}
    with pytest.raises(ValueError, match="keep: there is no layer 'bloc'"):
        model.shrink(*blobs(), sn.Budget(flops=0.6), epochs=1, keep=["bloc"])


@pytest.mark.parametrize("share", [0.3, 0.99])
def test_round_to_makes_every_width_a_multiple(share):
    model = sn.Model(mlp((30, 44, 5)), (4,), seed=0)
    small = model.shrink(*blobs(), sn.Budget(flops=share), epochs=3, round_to=8)
    *wide, narrow, _ = small.widths.values()
    assert all(width and width % 8 == 0 for width in wide) and narrow == 5
    assert small.cost.flops <= share * model.cost.flops


def test_round_to_that_cannot_be_met_is_refused():
    def network(x):
        first, second = sn.split(slim.fully_connected(x, 23, scope="fc"), [3, 20], 1)
        return first + linear(3)(second)

    with pytest.raises(ValueError, match="round_to=8 cannot be met in fc"):
        sn.Model(network, (4,)).shrink(*blobs(), sn.Budget(flops=0.9), epochs=1, round_to=8)


def test_a_frozen_layer_is_cut_but_not_trained():
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    small = model.shrink(*few_digits(), sn.Budget(flops=0.2), epochs=3, freeze=["conv1"])
    expected = model.get_weights()["conv1/weights"][..., small.report.kept["conv1"]]
    assert expected.shape[-1] < 12
    np.testing.assert_array_equal(small.get_weights()["conv1/weights"], expected)


@pytest.mark.parametrize(
    ("limits", "error"),
    [
        ({}, ValueError),
        ({"flops": 0}, ValueError),
        ({"params": np.nan}, ValueError),
        ({"flops": "half"}, TypeError),
        ({"flops": True}, TypeError),
    ],
)
def test_a_meaningless_budget_is_refused(limits, error):
    with pytest.raises(error, match="Budget"):
        sn.Budget(**limits)


@pytest.mark.parametrize("augment", [None, lambda x, y, rng: (x + rng.normal(size=x.shape), None)])
def test_without_labels_the_small_model_imitates_the_original(augment):
    x, y = blobs(300)
    model = sn.Model(mlp((32,)), (4,), seed=0)
    model.fit(x, y, epochs=10)
    small = model.shrink(
        x, None, sn.Budget(flops=0.3), epochs=40, validation_data=(x, y), augment=augment
    )
    assert np.std(small.predict(x) - model.predict(x)) < 0.1 * np.std(model.predict(x))
    assert small.evaluate(x, y)["accuracy"] == small.report.accuracy_after > 0.9

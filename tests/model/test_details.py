"""``evaluate(details=True)``, and the names that a model can be given."""

import numpy as np
import pytest
from sklearn import metrics

import slimnet as sn

RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=(50, 3, 4)).astype(np.float32)
LABELS = RNG.choice(3, (50, 4), p=[0.6, 0.3, 0.1])


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_each_place_counts_for_its_class_wherever_the_classes_are(is_one_hot):
    model = sn.Model(lambda x: sn.nn.softmax(x, 1), (3, 4))
    y = np.eye(3)[LABELS].swapaxes(1, 2) if is_one_hot else LABELS
    found, shares = model.evaluate(SCORES, y, details=True), np.bincount(LABELS.ravel()) / 200
    recall = metrics.recall_score(LABELS.ravel(), SCORES.argmax(1).ravel(), average=None)
    np.testing.assert_allclose([found["recall"], found["support"]], [recall, 200 * shares])
    assert found["constant_loss"] == pytest.approx(-shares @ np.log(shares))
    assert found["constant_accuracy"] == shares.max()


def test_each_of_several_labels_has_a_row():
    y, x = LABELS > 0, SCORES[:, 0]
    found = sn.Model(sn.sigmoid, (4,), loss="binary_cross_entropy").evaluate(x, y, details=True)
    np.testing.assert_allclose(
        np.transpose(found["recall"]),
        [metrics.recall_score(a, b, average=None) for a, b in ((~y, x <= 0), (y, x > 0))],
    )
    entropies = [metrics.log_loss(column, np.full(50, column.mean())) for column in y.T]
    assert found["constant_loss"] == pytest.approx(np.mean(entropies))


def test_under_a_loss_function_the_guess_is_the_mean_output():
    model, x = sn.Model(sn.identity, (4,), loss=lambda y, z: sn.abs(y - z)), SCORES[:, 0]
    found = model.evaluate(x, LABELS, details=True)
    wanted = {"loss": np.abs(LABELS - x).mean(), "constant_loss": np.abs(LABELS - x.mean(0)).mean()}
    assert found == pytest.approx(wanted)
    with pytest.raises(ValueError, match="leave `sample_weight` out"):
        model.evaluate(x, LABELS, sample_weight=np.ones(50), details=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("schema", {"inputs": {"a": None}, "targets": {"y": None}}),
        ("schema", {"inputs": {}, "targets": {"y": [1, 2, 3]}}),
        ("schema", "names"),
        ("columns", {"inputs": {"x": ["a", "b"]}}),
        ("columns", {"inputs": {"input": "ab"}}),
        ("columns", {"targets": {"output": ["a", "a"]}}),
    ],
)
def test_names_that_do_not_fit_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        setattr(sn.Model(sn.identity, (2,)), name, value)

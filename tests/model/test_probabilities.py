"""Outputs that are probabilities count as such, however they are made."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import blobs
from tests.network.test_squashings import of_jax

soft, sigmoid = sn.nn.softmax, sn.sigmoid
TAILS = {
    "spelled out": (lambda a, b: of_jax(a), "cross_entropy"),
    "ensemble": (lambda a, b: (soft(a) + soft(b)) / 2, "cross_entropy"),
    "weighted": (lambda a, b: 0.3 * soft(a) + soft(b) * 0.7, "cross_entropy"),
    "over frames": (lambda a, b: sn.reduce_mean(soft(sn.stack([a, b], 1)), 1), "cross_entropy"),
    "stacked": (lambda a, b: sn.reduce_mean(sn.stack([soft(a), soft(b)]), 0), "cross_entropy"),
    "clipped": (lambda a, b: sn.clip_by_value(soft(a), 1e-7, 1 - 1e-7), "cross_entropy"),
    "heatmap": (lambda a, b: sn.clip_by_value(sigmoid(a), 1e-4, 1 - 1e-4), "binary_cross_entropy"),
    "any frame": (
        lambda a, b: sn.reduce_max(sigmoid(sn.stack([a, b], 1)), 1), "binary_cross_entropy"
    ),
    "sum": (lambda a, b: soft(a) + soft(b), None),
    "percent": (lambda a, b: 100 * sigmoid(a), None),
    "shifted": (lambda a, b: sigmoid(a) + 1, None),
    "product": (lambda a, b: soft(a) * soft(b), None),
    "inverse": (lambda a, b: 1 / sigmoid(a), None),
    "mixed": (lambda a, b: (soft(a) + sigmoid(b)) / 2, None),
    "floor": (lambda a, b: sn.maximum(sigmoid(a), 0.5), None),
    "most of any": (lambda a, b: sn.maximum(soft(a), soft(b)), None),
    "over classes": (lambda a, b: sn.reduce_mean(soft(sn.stack([a, b, a], 1)), 2), None),
}  # fmt: skip


def model_with(tail, x, loss=None):
    def network(x):
        hidden = slim.fully_connected(x, 32)
        return tail(slim.linear(hidden, 3), slim.linear(hidden, 3))

    return sn.Model(network, x.shape[1:], loss=loss, seed=0)


@pytest.mark.parametrize("name", TAILS)
def test_probabilities_are_known_and_not_squashed_again(name):
    (tail, loss), (x, y) = TAILS[name], blobs()
    model = model_with(tail, x, loss)
    assert model._state.output.squashing == {"cross_entropy": "Softmax"}.get(
        loss, loss and "Sigmoid"
    )
    if loss:
        labels = y if loss == "cross_entropy" else np.eye(3)[y]
        model.fit(x, labels, epochs=10, verbose=False)
        chances = model.predict(x)
        np.testing.assert_equal(model.predict_proba(x), chances)
        right = np.where(np.eye(3)[y], chances, 1 - chances)
        right = right[np.arange(len(y)), y] if loss == "cross_entropy" else right
        wanted = -np.log(right).mean()
        assert model.evaluate(x, labels)["loss"] == pytest.approx(wanted, 1e-3) and wanted < 0.3


def test_a_files_log_softmax_is_taught_as_a_classifier_with_no_labels(tmp_path):
    x, y = blobs()
    trained = model_with(lambda a, b: sn.nn.log_softmax(a + b), x)
    trained.fit(x, y, epochs=3, verbose=False)
    trained.export(tmp_path / "net.onnx")
    model = sn.load(tmp_path / "net.onnx")
    # Rows of one class could not show by their values that they are a classifier's.
    small = model.shrink(x[y == 0], None, sn.Budget(flops=0.5), epochs=1, verbose=False)
    assert small.report.agreement_kind == "equal classes"

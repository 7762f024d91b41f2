import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from slimnet.sklearn import SlimClassifier, SlimRegressor
from tests.model.networks import blobs

X, CODES = blobs(90)
FRAME = pd.DataFrame(X, columns=list("abcd"), index=np.arange(90)[::-1])
NAMES = np.array(["ash", "birch", "cedar"])[CODES]
BOTH = pytest.mark.parametrize("kind", [SlimClassifier, SlimRegressor])


def outputs(estimator, x=X):
    return getattr(estimator, "predict_proba", estimator.predict)(x)


@BOTH
def test_every_check_of_scikit_learn_passes(kind):
    results = check_estimator(kind(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@BOTH
def test_a_budget_is_met_and_reported(kind):
    estimator = kind((32, 32), budget=0.25, epochs=40, random_state=0).fit(X, CODES)
    report = estimator.model_.report
    assert report.cost_after.flops <= 0.25 * report.cost_before.flops
    assert len(estimator.loss_curve_) == 40
    assert estimator.score(X, CODES) > 0.8


@BOTH
@pytest.mark.parametrize(("given", "used"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8")])
def test_the_type_of_the_data_is_kept(kind, given, used):
    estimator = kind(epochs=1).fit(X.astype(given), CODES)
    assert outputs(estimator).dtype == used
    assert {value.dtype for value in estimator.model_.get_weights().values()} == {np.dtype(used)}


def test_float64_resolves_what_float32_cannot():
    x = 1e9 + X.astype(float)
    assert SlimClassifier(epochs=30, random_state=0).fit(x, NAMES).score(x, NAMES) > 0.95


@BOTH
@pytest.mark.parametrize("factor", [1e-60, 7, 1e307])
def test_only_the_ratios_of_sample_weights_matter(kind, factor):
    weights = np.random.default_rng(0).random(len(X))
    first, second = (
        outputs(kind(epochs=5, random_state=0).fit(X, CODES, each))
        for each in (weights, factor * weights)
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_with_no_hidden_layer_the_regressor_is_weighted_ridge_regression():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), rng.random(40)
    ours = SlimRegressor((), alpha=0.6, standardize=False, epochs=600, learning_rate=0.05)
    exact = Ridge(alpha=0.3 * weights.sum()).fit(x, y, weights)
    np.testing.assert_allclose(ours.fit(x, y, weights).predict(x), exact.predict(x), atol=1e-4)


def test_targets_of_different_scales_are_learned_alike():
    y = pd.DataFrame({"large": 1e6 * X[:, 0], "small": 1e-3 * X[:, 1]})
    predicted = SlimRegressor(random_state=0).fit(FRAME, y).predict(FRAME)
    assert np.all(np.std(predicted - y.to_numpy(), 0) < 0.1 * y.to_numpy().std(0))


def test_several_targets_keep_their_own_classes():
    y = np.column_stack([NAMES, np.where(X[:, 3] > 0, "yes", "no"), ["same"] * len(X)])
    classifier = SlimClassifier(random_state=0).fit(X, y)
    assert (classifier.predict(X) == y).mean() > 0.97
    probabilities = classifier.predict_proba(X)
    assert [each.shape[1] for each in probabilities] == [3, 2, 1]
    np.testing.assert_allclose([each.sum(1) for each in probabilities], 1, rtol=1e-5)


@pytest.mark.parametrize("labels", [[False, True], [0, 1], [-1, 1]])
def test_several_labels_come_back_as_they_were_given(labels):
    y = np.array(labels)[(X[:, :2] > 1).astype(int)]
    predicted = SlimClassifier(random_state=0).fit(X, y).predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.95


def test_columns_in_another_order_are_refused():
    with pytest.raises(ValueError, match="same order"):
        SlimClassifier(epochs=1).fit(FRAME, NAMES).predict(FRAME[list("badc")])


def test_a_failed_fit_does_not_pair_the_old_network_with_new_classes():
    classifier = SlimClassifier(epochs=1).fit(X, NAMES)
    with pytest.raises(ValueError, match="epochs"):
        classifier.set_params(epochs=0).fit(X, CODES)
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (8, 0)},
        {"hidden_layer_sizes": 2.5},
        {"activation": "gelu"},
        {"alpha": -1},
        {"budget": "half"},
        {"batch_size": "auto"},
    ],
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        SlimClassifier(**options).fit(X, NAMES)


def test_only_the_estimators_need_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None\n"
        "from slimnet import *; import slimnet; print('imported'); slimnet.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "the `sklearn` extra" in result.stderr

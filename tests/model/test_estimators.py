import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

import slimnet as sn
from slimnet._model import penalty
from slimnet.sklearn import SlimClassifier, SlimRegressor
from tests.model.networks import blobs

X, CODES = blobs(90)
FRAME = pd.DataFrame(X, columns=list("abcd"), index=np.arange(90)[::-1])
NAMES = np.array(["ash", "birch", "cedar"])[CODES]
BOTH = pytest.mark.parametrize("kind", [SlimClassifier, SlimRegressor])


def outputs(estimator, x=X):
    return getattr(estimator, "predict_proba", estimator.predict)(x)


@pytest.mark.slow
@BOTH
def test_every_check_of_scikit_learn_passes(kind):
    # The defaults take longer, and are checked among the oracles.
    results = check_estimator(kind(alpha=0.005, epochs=100), on_skip=None)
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


def test_columns_are_matched_by_name():
    classifier = SlimClassifier(epochs=1).fit(FRAME, NAMES)
    np.testing.assert_array_equal(
        outputs(classifier, FRAME[list("badc")]), outputs(classifier, FRAME)
    )
    with pytest.raises(ValueError, match="now missing:\n- c"):
        classifier.predict(FRAME[list("bad")])


def test_the_model_knows_the_columns_also_from_its_file(tmp_path):
    regressor = SlimRegressor(epochs=1, alpha=0).fit(FRAME, CODES)
    regressor.model_.save(tmp_path / "model.slimnet")
    found = sn.load(tmp_path / "model.slimnet").predict(FRAME[list("dcba")])
    np.testing.assert_array_equal(found[:, 0], regressor.predict(FRAME))


@BOTH
def test_sparse_features_give_what_dense_ones_do(kind):
    x = np.where(X > 0.5, X, 0)
    dense = kind(epochs=3, standardize=False, random_state=0).fit(x, CODES)
    thin = kind(epochs=3, standardize=False, random_state=0).fit(sparse.coo_matrix(x), CODES)
    np.testing.assert_allclose(outputs(thin, sparse.csc_array(x)), outputs(dense, x), atol=1e-5)


def test_rare_words_do_not_drown_common_ones_whatever_their_units():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.r_[[0.4] * 20, [0.003] * 1500], (900, 1520))
    y = counts[:, :20] @ rng.normal(size=20) + rng.normal(size=900) / 2 > 0
    x = sparse.csr_array(counts * 10.0 ** rng.integers(-6, 6, 1520))
    classifier = SlimClassifier((8,), epochs=20, random_state=0).fit(x[:500], y[:500])
    best = LogisticRegression().fit(counts[:500], y[:500]).score(counts[500:], y[500:])
    assert classifier.score(x[500:], y[500:]) > best - 0.06


@pytest.mark.slow
def test_a_large_sparse_matrix_is_never_dense_as_a_whole():
    rng, (n_rows, width) = np.random.default_rng(0), (8000, 2000)
    x = sparse.random_array(
        (n_rows, width), density=0.005, format="csr", dtype="f4", random_state=0
    )
    y = x @ rng.normal(size=width) > 0
    classifier = SlimClassifier((), epochs=1, alpha=1e-4, learning_rate=1, random_state=0)
    tracemalloc.start()
    score = classifier.fit(x, y).score(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.85
    assert peak < n_rows * width * 4 / 2


@pytest.mark.parametrize("standardize", [False, True])
def test_wide_sparse_rows_keep_their_distances_in_the_trial(standardize, monkeypatch):
    x = sparse.random_array((20, 300), density=0.1, format="csr", random_state=0)
    whole = penalty._dense(x, standardize)
    monkeypatch.setattr(penalty, "_MOST_ELEMENTS_TO_FILL", 0)
    narrow = penalty._dense(x, standardize)
    assert narrow.shape == (20, 20)
    np.testing.assert_allclose(narrow @ narrow.T, whole @ whole.T, atol=1e-9)


def test_lbfgs_finds_weighted_logistic_regressions_probabilities():
    weights = {"ash": 5, "cedar": 0.5}
    ours = SlimClassifier((), alpha=0.1, optimizer="lbfgs", standardize=False, class_weight=weights)
    exact = LogisticRegression(C=1 / (0.1 * 30 * 6.5), class_weight=weights, tol=1e-9)
    np.testing.assert_allclose(*(outputs(x.fit(X, NAMES)) for x in (ours, exact)), atol=1e-3)


def test_balanced_weights_make_a_rare_label_of_several_as_likely_as_not():
    y = np.arange(90)[:, None] < [9, 45]
    classifier = SlimClassifier((), alpha=0, optimizer="lbfgs", class_weight="balanced")
    np.testing.assert_allclose(outputs(classifier.fit(0 * X, y), 0 * X), 0.5, atol=1e-3)


def test_held_out_rows_stop_a_run_and_decay_shrinks_its_weights():
    noise, options = np.random.default_rng(0).normal(size=90), {"alpha": 0, "random_state": 0}
    stopped = SlimRegressor(validation_split=0.3, patience=2, **options).fit(X, noise)
    assert len(stopped.loss_curve_) == np.argmin(stopped.validation_loss_curve_) + 3
    free, decayed = (
        SlimRegressor(epochs=20, weight_decay=decay, **options).fit(X, noise) for decay in (0, 20)
    )
    assert decayed.predict(X).std() < free.predict(X).std() / 5


def test_targets_keep_their_digits_beside_float32_features():
    y = 1.7e9 + X[:, 0].astype(float)
    assert SlimRegressor(epochs=50, random_state=0).fit(X.astype("f4"), y).score(X, y) > 0.95


@pytest.mark.parametrize("n_labels", [50, 200])
def test_many_rare_labels_are_learned(n_labels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6)).astype("f4")
    y = x @ normalize(rng.normal(size=(n_labels, 6))).T > 1.3
    classifier = SlimClassifier(epochs=50, random_state=0).fit(x[:600], y[:600])
    assert f1_score(y[600:], classifier.predict(x[600:]), average="micro") > 0.88


def test_many_amounts_are_learned():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 10)).astype("f4")
    y = np.abs(x[:, :3]) @ rng.normal(size=(3, 200))
    assert SlimRegressor(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.97


def test_a_small_noisy_table_is_learned_as_well_as_by_ridge_regression():
    x, y = load_diabetes(return_X_y=True)
    ours, theirs = (
        cross_val_score(each, x, y).mean() for each in (SlimRegressor(random_state=0), RidgeCV())
    )
    assert ours > theirs - 0.01


@pytest.mark.parametrize("n_rows", [15, 50, 300])
def test_a_smooth_function_is_not_spoiled_and_gets_steps_enough(n_rows):
    x, x_test = (np.linspace(-3, 3, n)[:, None] for n in (n_rows, 77))
    regressor = SlimRegressor(random_state=0).fit(x, np.sin(1.5 * x[:, 0]))
    assert regressor.score(x_test, np.sin(1.5 * x_test[:, 0])) > 0.97


@pytest.mark.parametrize("n_copies", [1, 30])
def test_a_truth_table_is_learned_whole(n_copies):
    x = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (n_copies, 1))
    assert SlimClassifier(random_state=0).fit(x, x[:, 0] ^ x[:, 1]).score(x[:4], [0, 1, 1, 0]) == 1


def test_a_long_run_on_noisy_rows_keeps_its_units_alive():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16_000, 4)).astype("f4")
    y = np.sin(3 * x[:, 0]) + np.abs(x[:, 1]) + 3 * rng.standard_t(3, len(x))
    weights = SlimRegressor(alpha=1e-4, random_state=0).fit(x, y).model_.get_weights()
    assert np.sum(np.abs(weights["outputs/weights"]) > 1e-3) > 15


def test_more_features_than_rows_are_learned_from():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(200, 2))
    x, y = causes @ rng.normal(size=(2, 120)), np.abs(causes[:, 0])
    assert SlimRegressor(random_state=0).fit(x[:80], y[:80]).score(x[80:], y[80:]) > 0.95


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
        {"batch_size": 8, "optimizer": "lbfgs"},
        {"patience": 3},
        {"class_weight": "even"},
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

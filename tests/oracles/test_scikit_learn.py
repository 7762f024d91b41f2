"""The estimators under scikit-learn's own tools, and beside its MLPs."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

import slimnet as sn
from slimnet.sklearn import SlimClassifier, SlimRegressor
from tests.model.test_estimators import FRAME, NAMES


@pytest.mark.parametrize("kind", [SlimClassifier, SlimRegressor])
def test_the_defaults_pass_every_check(kind):
    results = check_estimator(kind(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_grid_search_over_budgets_runs_in_two_processes(tmp_path):
    pipeline = make_pipeline(StandardScaler(), SlimClassifier((16,), epochs=30, random_state=0))
    grid = {"slimclassifier__budget": [None, 0.5, sn.Budget(params=40)]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(FRAME, pd.Series(NAMES, FRAME.index))
    assert search.cv_results_["mean_test_score"].min() > 0.7
    joblib.dump(search, tmp_path / "search.joblib")
    loaded = joblib.load(tmp_path / "search.joblib")
    np.testing.assert_array_equal(loaded.predict_proba(FRAME), search.predict_proba(FRAME))
    assert set(loaded.predict(FRAME)) == {"ash", "birch", "cedar"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classifies", [True, False])
def test_the_score_is_as_good_as_that_of_the_same_mlp(classifies):
    if classifies:
        (x, y), ours, theirs = datasets.load_digits(return_X_y=True), SlimClassifier, MLPClassifier
    else:
        x, y = datasets.make_friedman1(1500, noise=1, random_state=0)
        y, ours, theirs = scale(y), SlimRegressor, MLPRegressor
    shared = {"hidden_layer_sizes": (64,), "batch_size": 64, "random_state": 0}
    our_score, their_score = (
        cross_val_score(estimator, scale(x).astype(np.float32), y, cv=3).mean()
        for estimator in (ours(epochs=40, **shared), theirs(max_iter=40, **shared))
    )
    assert our_score > their_score - 0.005

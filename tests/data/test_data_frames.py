"""pandas objects are read by position and by value, whatever their index and their types."""

import io

import numpy as np
import pandas as pd
import pytest

import slimnet as sn
from tests.model.networks import assert_same_weights, blobs, mlp

X, Y = blobs()
X = np.round(X * 4)
X[:, 3] = X[:, 3] > 0
INDEX = np.random.default_rng(0).permutation(len(X))
FRAME = pd.DataFrame(X, INDEX, list("abcd"))


@pytest.mark.parametrize(
    ("types", "label_type"),
    [
        (["float32"] * 4, "int64"),
        (["int8", "float64", "int64", "bool"], "category"),
        (["Int64", "Float32", "Float64", "boolean"], "Int64"),
        (["object", "category", "Sparse[float]", "uint8"], "object"),
    ],
)
def test_frames_and_series_give_what_their_arrays_give(types, label_type):
    def shrunk(x, y, weights):
        model = sn.Model(mlp(), (4,), seed=0, standardize=True)
        history = model.fit(x, y, epochs=2, sample_weight=weights, validation_data=(x, y))
        small = model.shrink(x, y, sn.Budget(flops=0.5), epochs=2)
        return small, (history, small.predict_proba(x), small.evaluate(x, y))

    frame = FRAME.astype(dict(zip(FRAME, types, strict=True)))
    labels, weights = pd.Series(Y, INDEX[::-1]).astype(label_type), np.linspace(0, 1, len(X))
    first, its_results = shrunk(frame, labels, pd.Series(weights, INDEX))
    second, expected = shrunk(X, Y, weights)
    assert_same_weights(first, second)
    np.testing.assert_equal(its_results, expected)


def test_dummies_are_one_hot_labels_and_a_series_is_one_feature():
    model = sn.Model(mlp(), (1,), seed=0)
    assert model.evaluate(FRAME["a"], pd.get_dummies(Y)) == pytest.approx(
        model.evaluate(X[:, :1], Y)
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (FRAME.assign(c="red"), Y, r"x\[0, 2\] is 'red'"),
        (FRAME.assign(c=pd.array([1, None] * 30, "Int64")), Y, r"x\[1, 2\] is (<NA>|NaN)"),
        (FRAME.assign(c=pd.Timestamp(0)), Y, r"x\[0, 2\] is Timestamp"),
        (FRAME, pd.Series(["ash"] * 60), r"y\[0\] is 'ash'"),
    ],
)
def test_a_cell_that_is_no_number_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        sn.Model(mlp(), (4,)).fit(x, y, epochs=1)


@pytest.mark.parametrize("types", ["float64", "Float64", {"a": "int64", "d": "bool"}])
def test_a_traced_function_takes_frames_and_series_as_arrays(types):
    def score(table, column):
        return np.sum(np.tanh(table / 9).T * column)

    frame = FRAME.astype(types)
    traced = sn.function(score)
    for factor in (1, 2):
        column = factor * frame["b"]
        assert traced(frame, column) == pytest.approx(score(X.astype(float), factor * X[:, 1]))


def test_a_gradient_is_taken_by_a_series():
    value, gradient = sn.value_and_grad(lambda x: np.sum(x**2))(FRAME["a"])
    assert value == np.sum(X[:, 0] ** 2)
    np.testing.assert_array_equal(gradient, 2 * X[:, 0])


def test_a_traced_function_may_close_over_a_frame():
    w, table = np.arange(4.0), FRAME.astype(float)
    value, gradient = sn.value_and_grad(lambda w: np.sum((np.dot(table, w) - table["a"]) ** 2))(w)
    assert value == pytest.approx(np.sum((X @ w - X[:, 0]) ** 2))
    np.testing.assert_allclose(gradient, 2 * X.T @ (X @ w - X[:, 0]))


def model_of_a_table():
    model = sn.Model(lambda x: x[:, :1] + x @ np.arange(6.0, dtype="f")[:, None], (6,), loss="mse")
    inputs = {"mass": None, "skin": ["", "red"], "zone": ["007", 8]}
    fills = {"mass": 2.5, "skin": "", "zone": 8}
    model.schema = {"inputs": inputs, "targets": {"y": None}, "fills": fills, "flagged": ["mass"]}
    return model


def test_a_model_with_a_schema_reads_its_table_with_categories_and_gaps():
    table = pd.DataFrame({
        "zone": ["007", 8.0, None, "8"],
        "other": list("abcd"),
        "skin": pd.array([" red", None, "red", ""], "string"),
        "mass": pd.array([1, None, 3, 4], "Int64"),
    })  # fmt: skip
    rows = [[1, 0, 0, 1, 1, 0], [2.5, 1, 1, 0, 0, 1], [3, 0, 0, 1, 0, 1], [4, 0, 1, 0, 0, 1]]
    model = model_of_a_table()
    np.testing.assert_array_equal(model.predict(table), model.predict(rows))
    with pytest.raises(ValueError, match=r"x\['zone'\] has 9, which is none of \['007', 8\]"):
        model.predict(table.assign(zone=9))
    with pytest.raises(ValueError, match="no column called 'skin'"):
        model.predict(table.drop(columns="skin"))


def test_categories_are_found_in_the_types_that_pandas_gives_their_texts():
    model = sn.Model(lambda x: 1 * x, (7,), loss="mse")
    inputs = {"floor": ["1", "2", ""], "lift": ["FALSE", "TRUE"], "zone": ["007", "010"]}
    model.schema = {"inputs": inputs, "targets": {"y": None}}
    table = pd.read_csv(io.StringIO("floor,lift,zone\n2,TRUE,007\n,FALSE,010\n"))
    assert model.predict(table).tolist() == [[0, 1, 0, 0, 1, 1, 0], [0, 0, 1, 1, 0, 0, 1]]

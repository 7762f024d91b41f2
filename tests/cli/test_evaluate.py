"""``slimnet evaluate``, and weights for classes."""

import ast
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import slimnet as sn
from tests.cli.fruit import HEADER, KINDS, ROWS, write
from tests.model.networks import blobs, linear

X, Y = blobs()


def test_a_classifier_stands_beside_the_commonest_class_with_each_classs_recall(run):
    kinds = ["apple" if at < 30 else kind for at, kind in enumerate(KINDS)]
    write("t.csv", [HEADER, *([*row[:3], kind] for row, kind in zip(ROWS, kinds, strict=True))])
    found = run.json("evaluate fruit.slimnet t.csv")
    assert (found["examples"], found["accuracy"]) == (120, pytest.approx(100 / 120))
    assert found["support"] == {"apple": 60, "pear": 30, "pêche": 30}
    assert found["recall"] == {"apple": pytest.approx(40 / 60), "pear": 1, "pêche": 1}
    assert (found["constant_accuracy"], found["constant_loss"]) == pytest.approx(
        (0.5, 1.5 * np.log(2))
    )
    lines = [line.split() for line in run("evaluate fruit.slimnet t.csv").splitlines()]
    assert ["accuracy", "83.33%", "50.00%"] in lines and ["apple", "60", "66.67%"] in lines


def test_a_class_with_no_examples_has_no_recall_and_an_export_takes_its_sources_names(run):
    write("t.csv", [HEADER, *(row for row in ROWS if row[3] != "pear")])
    run("export fruit.slimnet --output net.onnx")
    found = run.json("evaluate net.onnx t.csv --names fruit.slimnet")
    assert found["recall"] == {"apple": 1, "pear": None, "pêche": 1}
    assert found["constant_loss"] == pytest.approx(np.log(2))


def test_a_files_regression_is_scored_in_the_targets_units_on_the_test_part(run):
    model, y = sn.Model(linear(2), (4,), loss="mse", seed=0), 1e3 + X[:, :2] * [1, 100]
    model.fit(X, y, epochs=3)
    model.export("net.tflite")
    np.savez("d.npz", x=X[:9], y=y[:9], x_test=X, y_test=y)
    found, ours = run.json("evaluate net.tflite d.npz"), model.predict(X)
    assert found["r2"] == pytest.approx(metrics.r2_score(y, ours), 1e-3)
    assert found["constant_loss"] == pytest.approx(y.var(0).mean(), 1e-4)
    errors = metrics.root_mean_squared_error(y, ours, multioutput="raw_values")
    np.testing.assert_allclose([*found["rmse"].values()], errors, 1e-3)
    assert run.json("evaluate net.tflite d.npz --part train")["examples"] == 9
    assert "RMS error of 1" in run("evaluate net.tflite d.npz")


def test_the_targets_or_the_task_decide_a_files_loss(run):
    sn.Model(linear(), (4,), loss="mse", seed=0).export("net.onnx")
    np.savez("d.npz", x=X, y=Y > 0)
    assert run.json("evaluate net.onnx d.npz")["support"] == {"0": 20, "1": 40}
    assert "r2" in run.json("evaluate net.onnx d.npz --task regress")
    assert "has its own loss" in run.error("evaluate fruit.slimnet fruit.csv --task regress")
    np.savez("d.npz", x=X)
    assert "has no targets" in run.error("evaluate net.onnx d.npz")


def test_each_of_several_targets_has_its_own_classes(run):
    np.savez("d.npz", x=X, y=np.column_stack([Y, Y > 0]))
    run("train d.npz --epochs 20 --widths 8 --output net.slimnet")
    found = run.json("evaluate net.slimnet d.npz")
    assert found["support"] == {"y0=0": 20, "y0=1": 20, "y0=2": 20, "y1=0": 20, "y1=1": 40}
    assert found["constant_accuracy"] == 0.5


def test_class_weights_move_the_recalls_and_decay_shrinks_the_weights(run):
    rng = np.random.default_rng(0)
    is_rare = np.arange(400) % 10 == 0
    np.savez("d.npz", x=rng.normal(is_rare), y=np.where(is_rare, "a=b", "usual"))
    train = "train d.npz --epochs 10 --widths 4 --validation 0 --output net.slimnet"

    def recall(options):
        run(f"{train} {options}")
        return run.json("evaluate net.slimnet d.npz")["recall"]["a=b"]

    assert recall("") < 0.3 < 0.55 < recall("--class-weight balanced")
    assert recall("--class-weight a=b=100 --class-weight usual=0.5") > 0.95
    recall("--weight-decay 50")
    assert np.abs(sn.load("net.slimnet").get_weights()["outputs/weights"]).max() < 0.05
    assert "'rare', which is none of" in run.error(f"{train} --class-weight rare=2")
    assert "like pear=5" in run.error(f"{train} --class-weight 2")


def test_shrink_says_how_well_the_result_agrees(run):
    shrink = "shrink fruit.slimnet fruit.csv --flops 0.7 --epochs 5 --output small.slimnet"
    assert "agreement (equal classes)" in run(shrink)
    found = run.json(f"{shrink} --imitate")
    assert found["agreement"] == found["report"]["agreement"] > 0.9


def test_the_command_line_reads_nothing_private_of_a_model():
    private = [
        f"{path.name}: {node.attr}"
        for path in (Path(sn.__file__).parent / "_cli").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("_state", "_of", "_channels")
    ]
    assert private == []

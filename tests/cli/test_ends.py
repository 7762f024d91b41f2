"""Models with several inputs and outputs, integers, open sizes and column names."""

import re

import numpy as np
import pandas as pd
import pytest

import slimnet as sn
from slimnet import slim
from tests.cli.fruit import write
from tests.model.networks import blobs, linear

X, Y = blobs(120)
TOKENS = (Y[:, None] + 3 * np.arange(5)) % 9
INPUTS = {"amounts": X, "tokens": TOKENS}
SIZES = 100 * X[:, :2]


def two_heads(amounts, tokens):
    words = sn.reduce_mean(slim.embedding(tokens, 9, 4, scope="words"), 1)
    x = slim.fully_connected(sn.concat([amounts, words], 1), 16, scope="fc")
    return {"kind": linear(3)(x), "size": slim.fully_connected(x, 2, None, scope="size")}


@pytest.fixture
def model(run):
    shapes = {"amounts": (4,), "tokens": sn.Input((None,), "int32")}
    model = sn.Model(two_heads, shapes, loss={"kind": "cross_entropy", "size": "mse"}, seed=0)
    model.export("open.onnx")
    model.fit(INPUTS, {"kind": Y, "size": SIZES}, epochs=30)
    model.save("net.slimnet")
    np.savez("d.npz", Amounts=X, tokens=TOKENS, kind=Y, size=SIZES)
    return model


def test_info_lists_each_end_and_counts_costs_once_sizes_are_known(run, model):
    assert "input 'tokens': int32 [open]" in run("info net.slimnet")
    assert "--input-shape gives them" in run("info open.onnx")
    found = run.json("info open.onnx")
    assert (found["flops"], found["widths"]["fc"]) == (None, 16)
    assert found["inputs"]["tokens"] == {"shape": [None], "dtype": "int32"}
    assert run.json("info open.onnx --input-shape tokens=5")["flops"] == model.cost.flops
    found = run.json("export open.onnx --input-shape tokens=5 --output-tensor size -o net.tflite")
    assert list(found["outputs"]) == ["size"] == list(sn.load("net.tflite").outputs)


def test_arrays_go_in_and_come_out_by_name(run, model):
    wanted = model.predict(INPUTS)
    run("predict net.slimnet d.npz --output out.npz")
    np.testing.assert_equal(
        dict(np.load("out.npz")), {"kind": wanted["kind"].argmax(1), "size": wanted["size"]}
    )
    table = run.json("predict net.slimnet d.npz --probabilities")["predictions"]
    assert list(table) == ["kind", *(f"kind_probability_{n}" for n in range(3)), "size_0", "size_1"]


def test_evaluate_and_shrink_use_the_targets_that_there_are(run, model):
    found = run.json("evaluate net.slimnet d.npz")
    wanted = model.evaluate(INPUTS, {"kind": Y, "size": SIZES})
    assert {key: found[key] for key in wanted} == pytest.approx(wanted)
    assert found["size/r2"] > 0.9 and found["kind/support"] == {"0": 40, "1": 40, "2": 40}
    assert "size/loss" not in run.json("evaluate net.slimnet d.npz --target kind")
    np.savez("d.npz", **INPUTS, kind=Y)
    text = run("shrink net.slimnet d.npz --flops 0.7 --epochs 5 --output small.slimnet")
    assert "held out: kind: accuracy 100.00%." in text
    assert np.std(sn.load("small.slimnet").predict(INPUTS)["size"] - SIZES) < 0.25 * SIZES.std()


@pytest.mark.parametrize(
    ("line", "arrays", "message"),
    [
        ("predict net.slimnet d.npz", {"amounts": X}, "no array 'tokens', only 'amounts'"),
        ("predict net.slimnet d.npz", INPUTS | {"amounts": X[1:]}, "as many examples"),
        ("predict net.slimnet d.npz", INPUTS | {"amounts": X[:, 1:]}, r"'amounts' takes .*\(4,\)"),
        ("predict net.slimnet d.npz", INPUTS | {"tokens": X}, "must hold int32"),
        ("predict net.slimnet d.npz -o out.npy", INPUTS, r"write a \.npz"),
        ("predict net.slimnet fruit.csv", INPUTS, "'amounts' has no column names"),
        ("evaluate net.slimnet d.npz", INPUTS, "no array is called 'kind', 'size'"),
        ("evaluate net.slimnet d.npz --target y", INPUTS, "none of the outputs"),
        ("evaluate open.onnx d.npz --task regress", INPUTS, "--task is for one output"),
    ],
)
def test_what_does_not_fit_is_named(run, line, arrays, message):
    untrained = sn.Model(two_heads, {"amounts": (4,), "tokens": sn.Input((None,), "int32")})
    untrained.save("net.slimnet")
    untrained.export("open.onnx")
    np.savez("d.npz", **arrays)
    assert re.search(message, run.error(line))


def test_a_table_of_whole_numbers_feeds_an_input_of_open_length(run):
    model = sn.Model(
        lambda x: sn.reduce_sum(slim.embedding(x, 9, 2), 1), sn.Input((None,), "int64")
    )
    model.save("net.slimnet")
    write("t.csv", [[*"abcde"], *TOKENS])
    run("predict net.slimnet t.csv --raw --output out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), model.predict(TOKENS))


FRAME = pd.DataFrame(np.c_[X, SIZES], columns=[*"abcd", "wide", "tall"]).astype(float)


def test_a_model_that_was_fitted_on_a_frame_reads_a_table_by_its_names(run):
    model = sn.Model(linear(2), (4,), loss="mse", seed=0)
    model.fit(FRAME[[*"abcd"]], FRAME[["wide", "tall"]], epochs=3)
    model.save("net.slimnet")
    FRAME.iloc[:, ::-1].assign(remark="none").to_csv("t.csv", index=False)
    assert "the columns 'a', 'b', 'c', 'd'" in run("export net.slimnet --output net.onnx")
    for net in ("net.slimnet", "net.onnx --names net.slimnet"):
        table = run.json(f"predict {net} t.csv")["predictions"]
        np.testing.assert_allclose(
            np.c_[table["wide"], table["tall"]], model.predict(X), 1e-4, 1e-3
        )
    for targets in ("", "--target tall --target wide"):
        found = run.json(f"evaluate net.slimnet t.csv {targets}")
        assert found["loss"] == pytest.approx(model.evaluate(X, SIZES)["loss"])
        assert list(found["rmse"]) == ["wide", "tall"]
    FRAME.drop(columns="c").to_csv("t.csv", index=False)
    assert "no column 'c'" in run.error("predict net.slimnet t.csv")


def test_each_of_several_ends_finds_its_columns_in_a_table(run):
    def network(rest, a):
        return {"sizes": linear(2)(rest) + a, "d": rest[:, 2] * a[:, 0]}

    model = sn.Model(network, {"rest": (3,), "a": (1,)}, loss="mse", seed=0)
    x, y = {"rest": FRAME[[*"bcd"]], "a": X[:, 0]}, {"sizes": FRAME[["wide", "tall"]]}
    model.fit(x, y, epochs=1)
    model.save("net.slimnet")
    FRAME.iloc[:, ::-1].to_csv("t.csv", index=False)
    assert run.json("evaluate net.slimnet t.csv")["loss"] == model.evaluate(x, y)["loss"]
    assert list(run.json("predict net.slimnet t.csv")["predictions"]) == ["wide", "tall", "d"]

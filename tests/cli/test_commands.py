import copy
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from slimnet._cpu import isa
from slimnet._formats import model_file
from slimnet._model.fitting.options import Options
from tests.cli.fruit import HEADER, KINDS, ROWS, SCHEMA, VERSION_2, read, write

TRAIN = "train fruit.csv --target kind --output net.slimnet"


def test_names_last_from_train_through_shrink_to_predict(run):
    trained = run.json(f"{TRAIN} --epochs 30")
    assert (trained["schema"], trained["examples"], trained["held_out"]) == (SCHEMA, 109, 11)
    small = run.json("shrink net.slimnet fruit.csv --flops 0.1 --epochs 30 --output small.slimnet")
    assert small["flops"] <= 0.1 * trained["flops"]
    assert small["report"]["loss_before"] == trained["validation"]["loss"]
    assert not run.notes
    run("predict small.slimnet fruit.csv --output out.csv")
    assert Path("out.csv").read_bytes() == "\n".join(["kind", *KINDS, ""]).encode()


def test_a_file_of_version_2_still_loads_and_python_keeps_its_names(run):
    assert VERSION_2.read_bytes()[8] == 2
    model = sn.load(VERSION_2)
    assert model.predict([[1000, -0.9, 0, 1], [1074, 1.2, 0, 1]]).argmax(1).tolist() == [0, 2]
    model.fit([[1000, -0.9, 0, 1]], [0], epochs=1)
    others = copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.widen(2)
    assert all(each.schema == SCHEMA for each in (model, model.prune({"hidden1": [0]}), *others))


@pytest.mark.parametrize(
    "spoiled",
    [
        *({"inputs": {"a": None}}, {"targets": {}}, {"targets": {"a": [[]]}}, {"targets": 3}),
        *(
            {"x": 0},
            {"fills": {"mass": "heavy"}},
            {"fills": {"skin": "blue"}},
            {"fills": {"a": 1.0}},
        ),
        *({"fills": 3}, {"flagged": ["skin"]}, {"flagged": ["mass"], "fills": {"mass": 1.0}}),
    ],
)
def test_a_file_with_a_malformed_schema_is_refused(run, spoiled):
    with open(VERSION_2, "rb") as file:
        header, arrays = model_file.read(file)
    with open("bad.slimnet", "wb") as file:
        model_file.write(file, header | {"schema": SCHEMA | spoiled}, arrays, version=2)
    assert "cannot load bad.slimnet" in run.error("info bad.slimnet")


def test_several_amounts_are_predicted_in_their_own_units(run):
    x = np.random.default_rng(0).normal([300, 1e5], [20, 5e3], (300, 2))
    y = np.column_stack([x[:, 1] / (287 * x[:, 0]), -1e3 * x[:, 0]])
    write("gas.csv", [["T", "p", "density", "debt"], *np.hstack([x, y]).tolist()])
    result = run.json("train gas.csv --target density --target debt --epochs 20 -o net.slimnet")
    assert result["validation"]["rmse"]["density"] < 0.1 * y[:, 0].std()
    run("predict net.slimnet gas.csv --output out.csv")
    header, *rows = read("out.csv")
    assert header == ["density", "debt"]
    assert np.all(np.std(np.array(rows, float) - y, 0) < 0.1 * y.std(0))
    assert "needs a classifier" in run.error("predict net.slimnet gas.csv --probabilities")

    # The exported file no longer says that its two outputs are amounts.
    run("export net.slimnet --output net.onnx")
    run(
        "shrink net.onnx gas.csv --target density --target debt --flops 0.9 --epochs 1 -o s.slimnet"
    )
    assert "accuracy" not in sn.load("s.slimnet").evaluate(x, y)


def test_several_classes_are_predicted_with_their_own_probabilities(run):
    write(
        "t.csv",
        [["a", "b", "skin", "kind"], *([n % 2, s, c, k] for n, (_, s, c, k) in enumerate(ROWS))],
    )
    run("train t.csv --target skin --target kind --epochs 30 --output net.slimnet")
    table = run.json("predict net.slimnet t.csv --probabilities")["predictions"]
    assert (table["skin"], table["kind"]) == ([row[2] for row in ROWS], KINDS)
    np.testing.assert_allclose(np.add(table["P(skin=red)"], table["P(skin=pale green)"]), 1, 1e-6)
    assert "mix classes and amounts" in run.error(f"{TRAIN} --target mass")


@pytest.mark.parametrize("ending", ["onnx", "tflite", "pb"])
def test_an_exported_file_predicts_what_its_source_does(run, ending):
    names = run.json(f"export fruit.slimnet --output net.{ending}")["input_names"]
    assert names == ["mass", "sugar content", "skin=pale green", "skin=red"]
    assert run(f"predict net.{ending} fruit.csv --names fruit.slimnet").split()[1:] == KINDS
    write("bare.csv", [names, *([m, s, int(c != "red"), int(c == "red")] for m, s, c, _ in ROWS)])
    run(f"predict net.{ending} bare.csv --output theirs.npy")
    run("predict fruit.slimnet fruit.csv --raw --output ours.npy")
    np.testing.assert_allclose(np.load("theirs.npy"), np.load("ours.npy"), atol=1e-3)


def test_shrink_can_imitate_a_model_on_data_without_targets(run):
    write("t.csv", [row[:3] for row in (HEADER, *ROWS)])
    shrink = "shrink fruit.slimnet t.csv --params 0.7 --round-to 2 --output small.slimnet"
    assert "no column 'kind'" in run.error(shrink)
    assert run.json(f"{shrink} --imitate")["layers"][0]["output"][0] % 2 == 0
    assert run("predict small.slimnet t.csv").split()[1:] == KINDS


def test_validation_may_be_a_file_and_patience_stops_the_run(run):
    write("wrong.csv", [HEADER, *([*row[:3], "pear"] for row in ROWS[:9])])
    result = run.json(f"{TRAIN} --validation wrong.csv --patience 2")
    assert (result["examples"], result["held_out"]) == (120, 9)
    assert result["epochs"] < 20
    assert result["validation"]["loss"] == min(result["history"]["val_loss"])


def test_a_users_network_may_print_import_and_end_in_one_logit(run):
    write("sizes_of_mine.py", "WIDTH = 8")
    write("own.py", (
        "from sizes_of_mine import WIDTH\nfrom slimnet import slim\nprint('hello')\n"
        "def net(x): return slim.fully_connected(slim.fully_connected(x, WIDTH), 1, None)\n"
        "def broken(x):\n    return slim.conv2d(x, 1, 3)\n"
    ))  # fmt: skip
    write("t.csv", [HEADER, *(row for row in ROWS if row[3] != "pear")])
    run.json("train t.csv --target kind --network own.py:net --output net.slimnet")
    table = run.json("predict net.slimnet t.csv --probabilities")["predictions"]
    assert table["kind"] == ["apple", "pêche"] * 40
    assert table["P(kind=apple)"][0] > 0.9 > 0.1 > table["P(kind=pêche)"][0]
    write("own.py", Path("own.py").read_text().replace("print('hello')", ""))
    assert "the classes need (3,)" in run.error(f"{TRAIN} --network own.py:net")
    assert "own.py, line 6: ValueError" in run.error(f"{TRAIN} --network own.py:broken")
    assert "no function 'other'" in run.error(f"{TRAIN} --network own.py:other")


def test_ctrl_c_saves_beside_the_output(run, monkeypatch):
    def rate(self, step, *_):
        if step == 40:
            raise KeyboardInterrupt
        return 0.01

    monkeypatch.setattr(Options, "rate", rate)
    write("net.slimnet", "finished")
    assert "saved net.interrupted.slimnet" in run.error(TRAIN)
    assert run.status == 130
    assert Path("net.slimnet").read_text() == "finished"
    assert run("predict net.interrupted.slimnet fruit.csv").split()[1:] == KINDS


def test_info_describes_a_model_or_the_machine(run, monkeypatch):
    model, text = sn.load("fruit.slimnet"), run("info fruit.slimnet")
    assert model.summary() in text and "'skin' is one of 'pale green', 'red'" in text
    first = run.json("info fruit.slimnet")["layers"][0]
    assert first == {"name": "hidden1", "output": [8], "params": 40, "flops": 64}
    monkeypatch.setenv("SLIMNET_NUM_THREADS", "3")
    machine = run.json("info")
    assert (machine["threads"], machine["instruction_set"]) == (3, isa.selected())
    assert "GPU: " in run("info")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("train fruit.csv", 2, "required: --output"),
        (f"{TRAIN} --epochs 0", 2, "--epochs: expected a whole number above 0, not '0'"),
        (f"{TRAIN} --epoch 3", 2, "unrecognized"),
        ("train fruit.csv -o net.slimnet", 1, "--target which column .*'mass'"),
        ("train none.csv -o net.slimnet", 1, "none.csv: No such file"),
        ("train fruit.xlsx -o net.slimnet", 1, "workbook"),
        ("train fruit.csv -o net.onnx", 1, "must end in .slimnet"),
        ("train fruit.csv -o none/net.slimnet", 1, "no folder none"),
        (f"{TRAIN} --categorical kind", 1, "--categorical is for inputs"),
        (f"{TRAIN} --network cnn", 1, "height, width, channels"),
        (f"{TRAIN} --network resnet", 1, "FILE.py:FUNCTION"),
        (f"{TRAIN} --encoding klingon", 1, "no encoding 'klingon'"),
        (f"{TRAIN} --validation 0 --patience 3", 1, "give --validation"),
        (f"{TRAIN} --learning-rate 1e30", 1, "diverged"),
        ("shrink fruit.slimnet fruit.csv -o net.slimnet", 1, "give a budget"),
        ("shrink fruit.slimnet fruit.csv --flops 2 -o net.slimnet", 1, "the least that"),
        ("shrink fruit.slimnet fruit.csv --flops 0.5 -o ./fruit.slimnet", 1, "would overwrite"),
        ("predict fruit.slimnet fruit.csv -o link.csv", 1, "would overwrite fruit.csv"),
        ("predict fruit.slimnet fruit.csv -o net.xlsx", 1, "must end in .csv"),
        ("predict fruit.slimnet fruit.csv --ignore mass", 1, "which the model reads"),
        ("predict fruit.csv fruit.slimnet", 1, "where the model should be"),
        ("export fruit.slimnet -o net.h5", 1, "must end in .pb"),
    ],
)
def test_a_mistake_gets_one_line_and_a_status_and_changes_no_file(run, line, status, message):
    os.symlink("fruit.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.search(message, run.error(line))
    assert run.status == status
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_table_needs_no_pandas(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert run("predict fruit.slimnet fruit.csv").split()[1:] == KINDS


@pytest.mark.parametrize("output", ["locked/old.slimnet", "link.slimnet", f"{'n' * 240}.slimnet"])
def test_an_output_that_cannot_be_written_is_refused_before_the_data_is_read(run, output):
    Path("locked").mkdir()
    write("locked/old.slimnet", "finished")
    os.symlink("nowhere/net.slimnet", "link.slimnet")
    Path("locked").chmod(0o555)
    if "locked" in output and os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    assert "cannot be written" in run.error(f"train none.csv --target kind --output {output}")


def test_a_small_noisy_table_is_not_learned_by_heart(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1090, 12))
    y = x[:, 0] + x[:, 1] + rng.normal(0, 1.5, len(x))
    np.savez("d.npz", x=x[:90], y=y[:90], x_test=x[90:], y_test=y[90:])
    line = np.linalg.lstsq(np.c_[x[:90], np.ones(90)], y[:90])[0]
    theirs = np.sqrt(np.mean(np.square(x[90:] @ line[:-1] + line[-1] - y[90:])))
    assert run.json("train d.npz --output net.slimnet")["validation"]["rmse"]["y"] < 1.05 * theirs


def test_many_targets_of_two_classes_are_all_learned(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    y = x @ rng.normal(size=(5, 60)) > 2
    np.savez("d.npz", x=x, y=y)
    assert run.json("train d.npz --epochs 30 -o net.slimnet")["validation"]["accuracy"] > 0.97


def test_progress_is_drawn_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run(f"{TRAIN} --epochs 2")
    assert "fit: 100%" in run.notes


def test_the_program_writes_utf_8_in_any_locale_and_stops_quietly_for_head(run):
    write("long.csv", [HEADER, *ROWS * 100])
    command = [
        sys.executable,
        *["-m", "slimnet", "predict", "fruit.slimnet", "long.csv", "--probabilities"],
    ]
    env = os.environ | {
        "PYTHONIOENCODING": "ascii",
        "PYTHONPATH": str(Path(sn.__file__).parents[1]),
    }
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env
    ) as child:
        assert child.stdout.readline().decode().endswith("P(kind=pêche)\n")
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 141

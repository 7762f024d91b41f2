"""`train` leaves out rows with no target and fills other gaps, and the model remembers how."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.cli.fruit import HEADER, KINDS, ROWS, SCHEMA, as_text, with_cell, write

TRAIN = "train t.csv --target kind --widths 8 --epochs 1 --output t.slimnet"


def with_gaps(gap):
    rows = [list(row) for row in ROWS]
    rows[1][0] = rows[5][0] = rows[2][2] = rows[7][3] = gap
    return [HEADER, *rows]


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "NaN", "NULL", "#N/A", "#DIV/0!"])
def test_gaps_are_filled_stored_and_reported(run, gap):
    write("t.csv", with_gaps(gap))
    result = run.json(f"{TRAIN} --validation 0")
    assert "left out 1 row missing 'kind': 9" in run.notes
    assert "filled in 3 missing cells of 'mass', 'skin'" in run.notes
    mass = np.median([float(row[0]) for n, row in enumerate(ROWS) if n not in (1, 5, 7)])
    sugar = np.median([float(row[1]) for n, row in enumerate(ROWS) if n != 7])
    schema = {
        "inputs": SCHEMA["inputs"] | {"skin": ["pale green", "red", ""]},
        "targets": SCHEMA["targets"],
        "fills": {"mass": mass, "sugar content": sugar, "skin": ""},
        "flagged": ["mass"],
    }
    assert (result["examples"], result["schema"]) == (119, schema)
    model = pickle.loads(pickle.dumps(sn.load("t.slimnet")))
    assert Path("t.slimnet").read_bytes()[8] == 3 and model.schema == schema
    assert f"a missing 'mass' sets a flag, and is the median: {mass}" in run("info t.slimnet")

    write("new.csv", [HEADER, [gap, 1, "red", gap], [1200, gap, gap, gap], [1, 2, "red", gap]])
    run("predict t.slimnet new.csv --raw --output out.npy")
    filled = [[mass, 1, 1, 0, 1, 0], [1200, 0, sugar, 0, 0, 1], [1, 0, 2, 0, 1, 0]]
    np.testing.assert_array_equal(np.load("out.npy"), model.predict(filled))


def test_a_table_with_gaps_goes_through_shrink_and_export(run):
    write("t.csv", with_gaps("NA"))
    trained = run.json(f"{TRAIN} --widths 32 --epochs 20")
    small = run.json("shrink t.slimnet t.csv --flops 0.5 --epochs 20 --output small.slimnet")
    assert all(small[key] == trained[key] for key in ("schema", "examples", "held_out"))
    assert run.json("export small.slimnet --output small.onnx")["input_names"] == [
        *["mass", "mass is missing", "sugar content"],
        *["skin=pale green", "skin=red", "skin is missing"],
    ]
    assert run("predict small.onnx t.csv --names small.slimnet").split()[1:] == KINDS


def test_that_a_cell_is_missing_can_be_the_answer(run):
    kinds = ["unweighed", "weighed"] * 30
    write("t.csv", [["mass", "kind"], *([5 if n % 2 else "?", k] for n, k in enumerate(kinds))])
    run(f"{TRAIN} --epochs 20")
    assert run("predict t.slimnet t.csv").split()[1:] == kinds


def test_a_category_that_was_never_missing_is_filled_with_the_commonest(run):
    write("t.csv", [HEADER, ["", *ROWS[0][1:]], *ROWS])
    run(TRAIN)
    write("new.csv", [HEADER[:3], [1, 2, ""], [1, 2, "red"]])
    _, first, second = run("predict t.slimnet new.csv --raw").split()
    assert first == second


def test_a_row_with_no_target_decides_nothing_and_can_be_predicted(run):
    write("t.csv", [HEADER, *ROWS, ["Weighed in 2024", "", "", ""]])
    assert run.json(TRAIN)["schema"]["inputs"] == SCHEMA["inputs"]
    write("t.csv", [HEADER, *ROWS, ["", 1, "red", ""]])
    run(TRAIN)
    assert run.json("predict t.slimnet t.csv")["rows"] == 121


@pytest.mark.parametrize("options", ["", "--task classify"])
def test_a_gap_among_numbered_classes_is_no_class(run, options):
    write("t.csv", [["x", "kind"], *([n, [0, 1, "NA"][n % 3]] for n in range(30))])
    assert run.json(f"{TRAIN} {options}")["schema"]["targets"] == {"kind": ["0", "1"]}
    assert Path("t.slimnet").read_bytes()[8] == 2


def test_a_confirmed_label_is_no_gap(run):
    write("t.csv", [["x", "kind"], *([n, ["EU", "NA", ""][n % 3]] for n in range(30))])
    assert run.json(f"{TRAIN} --task classify")["schema"]["targets"] == {"kind": ["EU", "NA"]}
    assert run.json("shrink t.slimnet t.csv --flops 0.9 --epochs 1 -o s.slimnet")["examples"] == 20


def test_a_sparse_column_is_read_by_its_values_and_an_empty_one_is_left_out(run):
    rows = [[*row, "wormy" * (n == 7), ""] for n, row in enumerate(ROWS)]
    write("t.csv", [[*HEADER, "flaw", "price"], *rows])
    assert run.json(TRAIN)["schema"]["inputs"] == SCHEMA["inputs"] | {"flaw": ["wormy", ""]}
    assert "left out 'price'" in run.notes


@pytest.mark.parametrize(
    ("command", "contents", "message"),
    [
        ("predict fruit.slimnet t.csv", with_cell(5, "mass", ""), "row 5, column 'mass': the cell"),
        ("predict fruit.slimnet t.csv", with_cell(5, "skin", "NA"), "'NA' stands for a missing"),
        (TRAIN, as_text([["x", "kind"], [1, ""], [2, "NA"]]), "no row with a value for 'kind'"),
        (TRAIN, as_text([["x", "kind"], ["", "a"], ["NA", "b"]]), "no value in any of the inputs"),
    ],
    ids=range(4),
)
def test_a_gap_that_nothing_can_fill_is_named(run, command, contents, message):
    write("t.csv", contents)
    assert message in run.error(command)

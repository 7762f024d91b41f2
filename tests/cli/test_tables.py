"""CSV files as spreadsheets save them: the clean file's result, or a message with the cause."""

import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet._cli.arguments import new_parser
from slimnet._cli.files import open_data
from slimnet._cli.tables import numerals
from tests.cli.fruit import (
    HEADER,
    KINDS,
    ROWS,
    SCHEMA,
    TEXT,
    as_text,
    read,
    with_cell,
    write,
)

TABLE = [HEADER, *ROWS]
GERMAN = [HEADER, *([f"{m[0]}.{m[1:]}", s.replace(".", ","), *rest] for m, s, *rest in ROWS)]
TRAIN = "train t.csv --epochs 1 --widths 2 --output t.slimnet --target"
FORMS = {
    "semicolons and decimal commas": as_text(GERMAN, delimiter=";"),
    "quoted decimal commas": as_text(GERMAN),
    "tabs": as_text(TABLE, delimiter="\t"),
    "bars": as_text(TABLE, delimiter="|"),
    "Windows": "\ufeff" + as_text(TABLE, lineterminator="\r\n"),
    "old Mac": as_text(TABLE, lineterminator="\r"),
    "all quoted": as_text(TABLE, quoting=1),
    "padded": TEXT.replace(",", " , "),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n,,,\n  \n", 3) + ",,,\n\n",
    "title": "Fruit, weighed in 2024\n\n" + TEXT,
    "padded titles": "kind;;;\nSource:;lab, east;;\n" + as_text(GERMAN, delimiter=";"),
    "Excel's hint": "sep=;\n" + as_text(GERMAN, delimiter=";"),
    "trailing delimiters": as_text([HEADER, *([*row, "", ""] for row in ROWS)]),
    "some trailing delimiters": TEXT.replace("pear\n", "pear,\n", 3),
    "row names": as_text([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "thousands": as_text([HEADER, *([f"{int(m):,}", *rest] for m, *rest in ROWS)]),
    "typography": TEXT.replace("-0", "−0").replace("\n1", "\n1\N{NO-BREAK SPACE}"),
    "unseen spellings": TEXT.replace("pale green", "pale\N{NO-BREAK SPACE}green", 1),
}


def examples(name, *options):
    args = new_parser().parse_args(["train", name, "--output", "t.slimnet", *options])
    data = open_data(name, args, {"kind": None}, {})
    schema = data.schema(data.task())
    return schema.as_json(), data.inputs(schema, "f4"), data.targets(schema.targets, "f4")


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_any_form_gives_the_clean_examples(run, form):
    write("t.csv", FORMS[form])
    schema, x, y = examples("t.csv")
    assert schema == SCHEMA
    expected = [[float(m), float(s), skin != "red", skin == "red"] for m, s, skin, _ in ROWS]
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(y[:, 0], np.arange(120) % 3)


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        (FORMS["padded titles"], ""),
        (as_text(row[2::-1] for row in TABLE), ""),
        (as_text([["x", "x", *HEADER], *(["", "?", *row] for row in ROWS)]), ""),
        (as_text([["MASS ", "Sugar_Content", "Skin", "kind"], *ROWS]), ""),
        (TEXT.replace("red", "Red"), ""),
        (unicodedata.normalize("NFD", TEXT), ""),
        (TEXT.encode("cp1252"), "--encoding cp1252"),
        (FORMS["tabs"].encode("utf-16"), "--encoding utf-16"),
        (as_text(TABLE, delimiter=":"), "--delimiter :"),
    ],
    ids=range(9),
)
def test_predict_finds_its_columns_by_name(run, contents, options):
    write("t.csv", contents)
    clean = run("predict fruit.slimnet fruit.csv --probabilities")
    assert run(f"predict fruit.slimnet t.csv --probabilities {options}") == clean


BAD = [
    ("Title\n\n" + with_cell(5, "mass", "1o00"), "row 7, column 'mass': '1o00' is not a number"),
    (with_cell(9, "mass", "inf"), "row 9, column 'mass': 'inf' is not a number"),
    (with_cell(9, "mass", "1_000"), "row 9, column 'mass': '1_000' is not a number"),
    (with_cell(9, "mass", "1e39"), "row 9, column 'mass': '1e39' is too large for float32"),
    (with_cell(9, "sugar content", "0,5"), "row 9, .* where the decimal mark is '.'"),
    (TEXT.replace("\n1", "\n$1"), r"row 2, column 'mass': '\$1000' is not a number"),
    (TEXT.replace("-0.90", "-0,90", 1), "row 2 has more cells than the header"),
    (TEXT + "1,2,red,pear,5\n", "row 122 has more cells"),
    (TEXT + '1,2,"red,pear\n', "row 122 opens a quote"),
    (TEXT + '1,2,red,"pear', "row 122 opens a quote"),
    (TEXT.replace(",red", ',"red', 2), "row 2 opens a quote"),
    (TEXT + "1000,pear\n", "row 122 has fewer cells"),
    (TEXT + "9,9,Total,pear\n", "row 122 is marked 'Total'"),
    (TEXT.replace("sugar content", "mass"), "2 columns named 'mass'"),
    (TEXT.replace("sugar content", ""), "column 2 has no name, but row 2"),
    (TEXT.encode("cp1252"), "line 4: this is not utf-8 text; .*--encoding"),
    (TEXT.encode("utf-16"), "--encoding"),
    (TEXT.replace("ê", "e").encode("utf-16-le"), "null bytes"),
    (as_text(ROWS), "row 1 has numbers where the columns' names should be"),
    (as_text([HEADER]), "no rows below its header"),
    ("\n \n", "it is empty"),
    ("mass;sugar content;skin;kind\n1,200;1;red;a\n1,300;1;red;b\n", "'1,200' may .*--decimal"),
]


@pytest.mark.parametrize(("contents", "message"), BAD, ids=range(len(BAD)))
@pytest.mark.parametrize("command", [f"{TRAIN} kind", "predict fruit.slimnet t.csv"])
def test_a_fault_is_named_with_its_place(run, command, contents, message):
    write("t.csv", contents)
    assert re.search(f"t.csv.*{message}", run.error(command))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (TEXT.replace("pear", "NA"), "row 3, column 'kind': 'NA' is as common as a label"),
        (with_cell(4, "kind", "Pear"), "row 4, column 'kind': 'Pear' is nearly 'pear'"),
        (with_cell(1, "kind", "sort"), "no column 'kind'; it has 'mass', .*'sort'"),
        ([HEADER, *([m, s, f"n{m}", k] for m, s, _, k in ROWS)], "'skin': it holds 120 .*--ignore"),
        ([HEADER, *([*row[:3], "apple"] for row in ROWS)], "'kind' is always 'apple'"),
        ([["x", "kind"], [0, "1O"], *([n, n % 2] for n in range(9))], "row 2, .*--task classify"),
    ],
    ids=range(6),
)
def test_train_does_not_guess_at_a_doubtful_column(run, contents, message):
    write("t.csv", contents)
    assert re.search(message, run.error(f"{TRAIN} kind"))


def test_what_was_doubtful_can_be_declared(run):
    rows = [["NA", "007", "1,200", "a"], ["EU", "7", "1,300", "A"]] * 3
    write("t.csv", as_text(rows, delimiter=";"))
    options = "--no-header --categorical column1 --categorical column2 --decimal ,"
    assert run.json(f"{TRAIN} column4 {options} --task classify")["schema"] == {
        "inputs": {"column1": ["EU", "NA"], "column2": ["007", "7"], "column3": None},
        "targets": {"column4": ["A", "a"]},
    }
    assert sn.load("t.slimnet").get_weights()["standardize/input_mean"][-1] == pytest.approx(1.25)


def test_an_unknown_category_is_named(run):
    write("t.csv", with_cell(6, "skin", "blue"))
    message = run.error("predict fruit.slimnet t.csv")
    assert "row 6, column 'skin': 'blue' is none of the model's 'pale green', 'red'" in message


def test_names_that_differ_only_in_case_stay_apart(run):
    write("t.csv", [["x", "X", "y"], *([n, -n, n % 2] for n in range(8))])
    run(f"{TRAIN} y")
    write("swapped.csv", [["X", "x"], *([-n, n] for n in range(8))])
    assert run("predict t.slimnet swapped.csv --raw") == run("predict t.slimnet t.csv --raw")
    write("one.csv", [["x"], [1]])
    assert "cannot be both 'x' and 'X'" in run.error("predict t.slimnet one.csv")


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["007", "010", "100"], ["007", "010", "100"]),
        (["-1", "+1", "0"], ["-1", "+1", "0"]),
        (["=1+1", "-5", "007"], ["'=1+1", "-5", "007"]),
        (["@SUM(A1)", "-1+2", "+A1"], ["'@SUM(A1)", "'-1+2", "'+A1"]),
        (['a, "b"', "两\n行", "None"], ['a, "b"', "两\n行", "None"]),
    ],
)
def test_labels_come_back_as_typed_and_never_as_formulas(run, labels, written):
    write("t.csv", [["x", "=y"], *([n % 3, labels[n % 3]] for n in range(30))])
    run("train t.csv --target =y --epochs 40 --widths 16 --output t.slimnet")
    run("predict t.slimnet t.csv --copy x --output out.csv")
    assert read("out.csv") == [["x", "'=y"], *([str(n % 3), written[n % 3]] for n in range(30))]
    assert run.json("predict t.slimnet t.csv")["predictions"] == {"=y": labels * 10}
    # What `predict` wrote can be learned from again.
    run("shrink t.slimnet out.csv --target '=y --flops 0.9 --epochs 1 --output small.slimnet")


def test_a_copied_column_is_text_too_and_keeps_its_name(run):
    write("t.csv", [[*HEADER, "id"], *([*row, "=A1"] for row in ROWS)])
    run("predict fruit.slimnet t.csv --copy id --copy kind --output out.csv")
    assert read("out.csv") == [["id", "kind", "predicted kind"], *(["'=A1", k, k] for k in KINDS)]


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1),
    st.sampled_from(["{!r}", "{:,.2f}", "{:.6E}"]),
    st.sampled_from([".,", ",.", ", ", ".'"]),
)
def test_numbers_are_read_in_any_locale(values, form, marks):
    plain = [form.format(value) for value in values]
    texts = [text.translate(str.maketrans(".,", marks)) for text in plain]
    assert numerals.decimal_mark(texts) in (marks[0], None)
    expected = [float(text.replace(",", "")) for text in plain]
    assert numerals.parsed(texts, marks[0]).tolist() == expected


def test_a_row_may_be_longer_than_the_csv_module_allows_a_field_to_be(run):
    write("t.csv", [[*HEADER, "essay"], [*ROWS[0], "word " * 30_000]])
    assert run("predict fruit.slimnet t.csv") == "kind\napple\n"


def test_with_no_header_a_first_row_that_lacks_a_cell_is_no_title(run):
    write("t.csv", [["", *ROWS[0][1:]], *ROWS])
    assert run.json(f"{TRAIN} column4 --no-header --validation 0")["examples"] == 121


@pytest.mark.parametrize("options", ["--ignore other", "--categorical other", "--target other"])
def test_a_column_that_is_no_amount_among_the_inputs_has_no_say_in_the_decimal_mark(run, options):
    write("t.csv", [["mass", "other", "kind"], ["1.250", "3,4", "a"], ["2.500", "5,6", "b"]])
    args = new_parser().parse_args(f"{TRAIN} kind {options}".split())
    data = open_data("t.csv", args, dict.fromkeys(args.target), {})
    assert data.inputs(data.schema("classify"), "f4")[:, 0].tolist() == [1.25, 2.5]


@pytest.mark.parametrize("options", ["", "--copy other"])
def test_a_column_that_the_model_does_not_read_changes_no_prediction(run, options):
    write("t.csv", [[*HEADER, "other"], ["1.250", "1", "red", "5,6", "3,4"]])
    write("clean.csv", [HEADER[:3], ["1.25", "1", "red"]])
    found = run.json(f"predict fruit.slimnet t.csv --raw {options}")["predictions"]
    assert found.items() >= run.json("predict fruit.slimnet clean.csv --raw")["predictions"].items()


def test_columns_that_disagree_on_the_decimal_mark_decide_nothing_for_a_third(run):
    write("t.csv", "a;b;mass;kind\n1,5;0.5;1.250;x\n2,5;0.25;2.500;y\n3,5;0.25;2.500;y\n")
    assert "'1.250' may have decimals or thousands" in run.error(f"{TRAIN} kind")


@pytest.mark.parametrize("row", [2, 61, 257, 258, 1026, 1100])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 5, 2, 0, "seen"], "more"),
        ([1, 5, 2, 0, ""], "more"),
        ([1, 0], "fewer"),
    ],
)
def test_a_row_of_another_length_is_refused_wherever_it_stands(run, row, cells, message):
    rows = [
        ["a", "b", "kind", "remark"],
        *([n, 2, n % 2, "seen" * (n % 9 > 0)] for n in range(1099)),
    ]
    rows[row - 1] = cells
    write("t.csv", rows)
    assert f"row {row} has {message} cells" in run.error(f"{TRAIN} kind --ignore remark")


def test_a_short_row_may_lack_an_unused_remark_but_not_an_unused_number(run):
    write("t.csv", [[*HEADER, "remark"], [*ROWS[0], "bruised"], *ROWS[1:]])
    assert run("predict fruit.slimnet t.csv").split()[1:] == KINDS
    write("t.csv", [["a", "b", "y", "id"], [1, 2, 3, 4], [1, 3, 5], [2, 2, 3, 6]])
    assert "row 3 has fewer cells" in run.error(f"{TRAIN} y --ignore id")

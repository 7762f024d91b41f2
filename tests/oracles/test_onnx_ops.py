"""Single ops: ONNX's own node cases come in, and the rows of the op table go out."""

import importlib
import pkgutil
import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import slimnet as sn
from slimnet._deploy.frozen import freeze
from slimnet._deploy.onnx.format import encode
from slimnet._deploy.onnx.read.loading import FOLDS, OPSETS, TRANSLATIONS
from slimnet._deploy.onnx.write.writer import WRITERS
from tests.ops.checks import Trial, expected_values
from tests.ops.table import all_cases

# Each of their cases starts from what is no model's input, works across the first axis, or has
# another operand that differs from one example to the next. Other tests cover them.
NO_CASE_FITS = {
    "And", "Or", "Not", "Where", "Equal", "Shape", "Cast", "CastLike", "Tile", "Expand", "Concat",
    "Sum", "Mean", "Max", "Min", "If", "Loop", "ReverseSequence", "Erfc", "IsNaN", "IsInf",
}  # fmt: skip


@cache
def cases_by_op():
    claimed = {name.lower() for name in (*TRANSLATIONS, *FOLDS)} | {"batchnorm", "instancenorm"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if re.sub("_op$|(?<=range)op|_", "", module.name) in claimed:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    found = defaultdict(list)
    for case in node_cases._NodeTestCases:
        inputs, outputs = (list(map(as_array, values)) for values in case.data_sets[0])
        are_arrays = all(isinstance(x, np.ndarray | np.generic) for x in inputs + outputs)
        if len(case.model.graph.node) == 1 and are_arrays:
            found[case.model.graph.node[0].op_type].append((case, inputs, outputs))
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_stored_inputs(case, inputs, first):
    file = onnx.ModelProto.FromString(case.model.SerializeToString())
    # A case has the opset in which its op last changed.
    file.opset_import[0].version = max(file.opset_import[0].version, OPSETS[0])
    for info, x in zip(file.graph.input[first:], inputs[first:], strict=True):
        file.graph.initializer.append(numpy_helper.from_array(np.asarray(x), info.name))
    return file


def loaded_or_refused(file, folder, case, **options):
    onnx.save(file, folder / "case.onnx")
    try:
        return sn.load(folder / "case.onnx", **options)
    except ValueError as error:
        assert "case.onnx" in str(error) and "malformed" not in str(error), case.name
        return None


@pytest.mark.parametrize("kind", sorted(TRANSLATIONS))
def test_a_node_case_gives_the_expected_output_or_is_refused(kind, tmp_path):
    n_passed = 0
    for case, inputs, outputs in cases_by_op()[kind]:
        for index, expected in enumerate(outputs):
            file = with_stored_inputs(case, inputs, 1)
            # A model's output has the type of its input, so booleans and indices are converted.
            ends = [file.graph.output[index].name, file.graph.input[0].name]
            file.graph.node.append(helper.make_node("CastLike", ends, ["as_float"]))
            model = loaded_or_refused(file, tmp_path, case, outputs="as_float")
            if model is not None and np.isfinite(inputs[0]).all():
                actual, wanted = model.predict(inputs[0]), expected.astype(inputs[0].dtype)
                np.testing.assert_allclose(actual, wanted, 1e-3, 1e-5, True, case.name, strict=True)
                n_passed += 1
    assert n_passed or kind in NO_CASE_FITS


@pytest.mark.parametrize("kind", sorted([*FOLDS, "If", "Loop", "Shape", "CastLike"]))
def test_a_node_case_on_constants_gives_the_expected_output_or_is_refused(kind, tmp_path):
    n_passed = 0
    for case, inputs, outputs in cases_by_op()[kind]:
        for index, expected in enumerate(outputs):
            file = with_stored_inputs(case, inputs, 0)
            graph, zeros = file.graph, np.zeros((1, *expected.shape), np.float32)
            graph.input.append(helper.make_tensor_value_info("zeros", 1, zeros.shape))
            graph.node.append(helper.make_node("Cast", [graph.output[index].name], ["cast"], to=1))
            graph.node.append(helper.make_node("Add", ["zeros", "cast"], ["total"]))
            if (model := loaded_or_refused(file, tmp_path, case, outputs="total")) is not None:
                actual, wanted = model.predict(zeros)[0], expected.astype(np.float32)
                np.testing.assert_allclose(actual, wanted, 1e-3, 1e-5, True, case.name, strict=True)
                n_passed += 1
    assert n_passed


def test_the_newest_opset_is_read():
    assert onnx.defs.onnx_opset_version() in OPSETS


def parsed(path, body, batch="N"):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    text = f"{header} g (float[{batch}, 3, 2] x) => (float[{batch}, ?, ?] y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def loop(limit="", goes_on="yes", again="Identity(c)"):
    return f"""
        three = Constant<value = int64 {{3}}>()  yes = Constant<value = bool {{1}}>()
        w = Constant<value = float[2, 2] {{0.5, -1, 2, 0.25}}>()
        first = ReduceMax<axes = [1], keepdims = 0>(x)
        last, steps = Loop({limit or '""'}, {goes_on or '""'}, first) <
            body = f (int64 i, bool c, float[?, 2] h) => (bool d, float[?, 2] g, float[?, 2] s) {{
                two = Constant<value = int64 {{2}}>()  d = {again}
                row = Gather<axis = 1>(x, i)  mixed = MatMul(h, w)  g = Add(mixed, row)  s = Tanh(g)
            }}>
        y = Transpose<perm = [1, 0, 2]>(steps)"""


GRAPHS = {
    "counted loop": loop("three"),
    "loop with a condition": loop(again="Less(i, two)"),
    "branch on a size": """
        n = Shape<start = 2>(x)  two = Constant<value = int64[1] {2}>()  fits = Equal(n, two)
        y = If(fits) <then_branch = a () => (float[?, 3, 2] p) { p = Neg(x) },
                      else_branch = b () => (float[?, 3, 2] q) { q = Abs(x) }>""",
    "reversal": """
        n = Shape<end = 1>(x)  three = Constant<value = int64 {3}>()  all = Expand(three, n)
        y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, all)""",
    "logic": """
        e = Exp(x)  one = Constant<value = float {1}>()  r = Round(x)  root = Sqrt(x)
        a = Less(e, one)  b = Equal(r, one)  c = IsNaN(root)  q = Div(one, r)  i = IsInf(q)
        d = Or(a, b)  f = Not(i)  g = And(c, f)  u = Where(d, x, e)  y = Where(g, r, u)""",
    "several operands": """
        e = Exp(x)  n = Neg(x)  a = Sum(x, e, e)  b = Mean(x, e, n)  c = Max(x, n, b)
        d = Min(x, n, b)  y = Concat<axis = -1>(a, b, c, d)""",
    "integers": """
        i = ArgMax<axis = -1>(x)  j = ArgMin<axis = 1>(x)  k = Mul(i, j)  r = Cast<to = 7>(x)
        two = Constant<value = int64 {2}>()  a = Add(k, r)  s = Sub(a, two)
        y = Cast<to = 1>(s)""",
    "repeats": """
        times = Constant<value = int64[3] {1, 2, 3}>()  t = Tile(x, times)  s = Shape(t)
        m = ReduceMax<axes = [1]>(t)  e = Expand(m, s)  y = Sub(t, e)""",
}


@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_of_the_ops_that_no_case_fits_gives_what_onnx_runtime_gives(name, batch, tmp_path):
    path = parsed(tmp_path / "net.onnx", GRAPHS[name], batch)
    x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    session = onnxruntime.InferenceSession(path)
    parts = [session.run(None, {"x": part})[0] for part in np.split(x, 4 if batch == 1 else 1)]
    np.testing.assert_allclose(sn.load(path).predict(x), np.concatenate(parts), atol=1e-5)


def test_a_name_in_a_block_hides_the_same_name_outside(tmp_path):
    body = """
        p = Abs(x)  yes = Constant<value = bool {1}>()
        y = If(yes) <then_branch = a () => (float p) { p = Neg(x) },
                     else_branch = b () => (float q) { q = Identity(p) }>"""
    assert (sn.load(parsed(tmp_path / "net.onnx", body)).predict(np.ones((1, 3, 2))) == -1).all()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (loop("three", "", "Less(two, i)"), "runtimes disagree"),
        (loop(again="Less(h, h)"), "input's values"),
        (loop(again="Det(h)"), r"not supported: Det \(1\)"),
        (
            'y = Loop("", "", x) <body = b (int64 i, bool c, float h) => (bool c, float h) {}>',
            "unroll to more than",
        ),
    ],
    ids=["ambiguous", "decided by values", "unsupported op", "endless"],
)
def test_a_loop_that_cannot_be_unrolled_is_refused(body, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        sn.load(parsed(tmp_path / "net.onnx", body))


@pytest.mark.parametrize("case", [c for c in all_cases() if c.types[0] in WRITERS], ids=str)
def test_a_row_of_the_op_table_runs_in_onnx_runtime_or_is_refused(case):
    arrays = case.arrays()
    trial = Trial(case, arrays, "float32")
    try:
        data = encode(freeze(trial.inputs, [sn.identity(y) for y in trial.outputs], {}))
    except ValueError as error:
        # These rows feed what a model holds as a constant, or read an op that has no writer.
        assert re.search("must be (constant|known)|cannot be (written|exported)", str(error)), error
        return
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    feeds = {x.op.name: array for x, array in trial.feeds(arrays).items()}
    trial.precision = "float32"
    trial.assert_values(session.run(None, feeds), expected_values(case, arrays, "float32"))


CELLS = {
    "peepholes": lambda: sn.nn.rnn_cell.LSTMCell(6, use_peepholes=True),
    "projection": lambda: sn.nn.rnn_cell.LSTMCell(6, num_proj=4, cell_clip=0.3, proj_clip=0.1),
    "gru": lambda: sn.nn.rnn_cell.GRUCell(6),
}


@pytest.mark.parametrize("name", CELLS)
def test_a_recurrent_model_runs_in_onnx_runtime_at_any_batch_size_and_loads_again(name, tmp_path):
    def network(x):
        return sn.nn.dynamic_rnn(CELLS[name](), x, dtype=sn.float32)[0][:, -1]

    model, path = sn.Model(network, (4, 3), seed=0), tmp_path / "cell.onnx"
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for batch in (1, 5):
        x = np.random.default_rng(0).normal(size=(batch, 4, 3)).astype(np.float32)
        np.testing.assert_allclose(session.run(None, {"input": x})[0], model.predict(x), atol=1e-5)
        np.testing.assert_allclose(sn.load(path).predict(x), model.predict(x), atol=1e-5)

"""Single ops: ONNX's own node cases come in, and so do the spellings that they lack."""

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
from slimnet._deploy.onnx.read.loading import FOLDS, OPSETS, TRANSLATIONS
from tests.deploy.layouts import predict_as_file

# Each of their cases starts from what is no model's input, works across the first axis, or has
# another operand that differs from one example to the next. Other tests cover them.
NO_CASE_FITS = {
    "And", "Or", "Not", "Where", "Equal", "Shape", "Cast", "CastLike", "Tile", "Expand", "Concat",
    "Sum", "Mean", "Max", "Min", "If", "Loop", "ReverseSequence", "Erfc", "IsNaN", "IsInf",
    "Mod", "Xor", "Size", "Range", "ConstantOfShape", "GatherElements", "GatherND",
    "QuantizeLinear", "ScatterND",
    *(kind for kind in TRANSLATIONS if kind.startswith("ai.onnx.ml")),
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
            if model is not None and inputs[0].size and np.isfinite(inputs[0]).all():
                (actual,) = predict_as_file(model, {ends[1]: inputs[0]})
                wanted = expected.astype(inputs[0].dtype)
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
    "triangles": """
        k = Constant<value = int64 {-1}>()  a = Trilu(x)  b = Trilu<upper = 0>(x, k)
        y = Sub(a, b)""",
    "elements by index": """
        i = ArgMax<axis = 1>(x)  a = GatherElements<axis = 1>(x, i)
        three = Constant<value = int64 {3}>()  j = Sub(i, three)  n = Neg(x)
        b = GatherElements<axis = 1>(n, j)  y = Mul(a, b)""",
    "points by index": """
        table = Constant<value = float[2, 2] {0.5, -1, 2, 0.25}>()  i = ArgMin<axis = 2>(x)
        a = GatherND(table, i)  b = GatherND<batch_dims = 1>(x, i)  y = Add(a, b)""",
    "sums of products": """
        w = Constant<value = float[2, 2] {0.5, -1, 2, 0.25}>()
        a = Einsum<equation = "ed,...d->...e">(w, x)  b = Einsum<equation = "bsd,btd->tbs">(a, x)
        y = Einsum<equation = "tbs,bsd,dd->bdt">(b, x, w)""",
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


def ints(name, *numbers):
    return f"{name} = Constant<value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>() "


def floats(name, *shape):
    numbers = ", ".join(map(str, np.random.default_rng(0).uniform(0.5, 2, shape).ravel().round(2)))
    return f"{name} = Constant<value = float{list(shape)} {{{numbers}}}>() "


ONES = "s = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(s) "
SIZE = "n = Shape<end = 1>(x) " + ints("one", 1)
AS_NUMBER = {
    "sum of ones": ONES + "total = ReduceSum(ones)  y = Div(x, total)",
    "running sum": ONES + "a = Constant<value = int64 {0}>()  c = CumSum(ones, a)  y = Mul(x, c)",
    "softmax": ONES + "c = Softmax<axis = 0>(ones)  y = Mul(x, c)",
    "size": "n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f)",
    "picked again": SIZE
    + "m = Add(n, one)  both = Concat<axis = 0>(one, m)  k = Gather(both, one) "
    "f = Cast<to = 1>(k)  y = Div(x, f)",
    "padding": SIZE + ints("z", 0, 0, 0, 0, 0) + "m = Add(n, one)  p = Concat<axis = 0>(z, m) "
    "y = Pad(x, p)",
    "new axis": SIZE + "c = ConstantOfShape(n)  m = ReduceMax<axes = [2]>(x)  y = Add(m, c)",
    "length": SIZE + "m = Add(n, one)  c = ConstantOfShape<value = float[1] {1}>(m) "
    "total = ReduceSum(c)  y = Div(x, total)",
}


@pytest.mark.parametrize("name", AS_NUMBER)
def test_the_stand_in_for_an_open_batch_size_never_reaches_a_result(name, tmp_path):
    with pytest.raises(ValueError, match=r"batch size as a number|over the examples"):
        sn.load(parsed(tmp_path / "net.onnx", AS_NUMBER[name]))


POOL = "kernel_shape = [2], strides = [2], ceil_mode = 1"
IMAGE = "u = Unsqueeze<axes = [1]>(x) "
ORDINARY = {
    "sum within an example": (17, ONES + ints("a", 1) + "t = ReduceSum(ones, a)  y = Div(x, t)"),
    "empty auto_pad": (17, "t = Transpose<perm = [0, 2, 1]>(x) "
                       f'y = MaxPool<{POOL}, auto_pad = "">(t)'),
    "crop of all": (17, ints("p", 0, -4, 0, 0, 3, 0) + floats("v", 1) + "y = Pad(x, p, v)"),
    "crop of all, behind": (17, ints("p", 0, 5, 1, 0, -4, 0) + "y = Pad(x, p)"),
    "power of an integer": (17, ints("b", 3) + "p = Pow(b, x)  y = Cast<to = 1>(p)"),
    "integer division": (17, ints("b", -3, 2) + floats("k", 1) + "e = Mul(x, k)  f = Add(e, e) "
                         "i = Cast<to = 7>(f)  q = Div(i, b)  r = Mod(i, b)  s = Mul(q, r) "
                         "t = Add(s, q)  y = Cast<to = 1>(t)"),
    "look-up from the end": (17, floats("w", 9) + "i = Cast<to = 7>(x)  y = Gather(w, i)"),
    "weights on the left": (17, floats("w", 4, 3) + "y = MatMul(w, x)"),
    "vectors": (17, floats("v", 3) + floats("w", 2) + "a = MatMul(v, x)  b = MatMul(x, w) "
                "y = Concat<axis = 1>(a, b)"),
    "stack of weights": (17, floats("w", 3, 2, 4) + ints("a", 2)
                         + "u = Unsqueeze(x, a)  y = MatMul(u, w)"),
    "left gemm": (17, floats("w", 4, 6) + floats("b", 4, 1) + "f = Flatten(x) "
                  "g = Gemm<transB = 1>(w, f, b)  y = Transpose(g)"),
    "float64 within": (17, "d = Cast<to = 11>(x)  k = Constant<value = double {1e9}>() "
                       "a = Add(d, k)  b = Sub(a, k)  y = Cast<to = 1>(b)"),
    "scaler": (17, "f = Flatten(x)  s = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "
               "scale = [0.5, 1.0, 2.0, 3.0, 4.0, 5.0]>(f) "
               'y = ai.onnx.ml.Normalizer<norm = "L2">(s)'),
    "greatest to one": (17, 'f = Flatten(x)  y = ai.onnx.ml.Normalizer<norm = "MAX">(f)'),
    "regressor": (17, "m = ReduceMax<axes = [1], keepdims = 0>(x)  y = ai.onnx.ml.LinearRegressor"
                  "<coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [5.0, 6.0], targets = 2>(m)"),
    "old clip": (7, "a = Clip<min = -0.5, max = 0.5>(x)  y = Clip<min = 0.1>(a)"),
    "old pad": (8, "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)"),
    "old slice": (9, "y = Slice<starts = [1], ends = [9], axes = [1]>(x)"),
    "old upsample": (7, IMAGE + 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(u)'),
    "upsample": (9, IMAGE + "s = Constant<value = float[4] {1, 1, 2, 3}>()  y = Upsample(u, s)"),
    "old resize": (10, IMAGE + "s = Constant<value = float[4] {1, 1, 0.7, 2.5}>() "
                   "y = Resize(u, s)"),
    "old batch norm": (7, floats("v", 3) + "y = BatchNormalization<spatial = 1>(x, v, v, v, v)"),
    "old dropout": (7, "d, mask = Dropout<ratio = 0.5>(x)  y = Softmax(d)"),
}  # fmt: skip


def written(path, opset, body):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 1]>'
    file = onnx.parser.parse_model(f"{header} g (float[N, 3, 2] x) => (float y) {{ {body} }}")
    file.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(file, path)
    return path


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_spelling_gives_what_onnx_runtime_gives(name, tmp_path):
    path = written(tmp_path / "net.onnx", *ORDINARY[name])
    x = np.random.default_rng(0).normal(0, 2, size=(4, 3, 2)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(sn.load(path).predict(x), expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(("n_rows", "shape"), [(2, (4, 3, 2)), (6, (4, 6))])
def test_a_gemm_of_rank_3_takes_the_last_axis_or_all_of_an_example(n_rows, shape, tmp_path):
    body = floats("w", n_rows, 5) + floats("b", 5) + "y = Gemm(x, w, b)"
    model, x = sn.load(written(tmp_path / "net.onnx", 11, body)), np.arange(24.0).reshape(4, 3, 2)
    weights, bias = model.get_weights().values()
    assert model.cost.params == 5 * n_rows + 5
    np.testing.assert_allclose(model.predict(x), x.reshape(shape) @ weights + bias, 1e-5)

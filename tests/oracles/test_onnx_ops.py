"""Single ops: ONNX's own node cases come in, and the rows of the op table go out."""

import importlib
import pkgutil
import re
import warnings
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import slimnet as sn
from slimnet._deploy.frozen import freeze
from slimnet._deploy.onnx.exporting.writer import WRITERS
from slimnet._deploy.onnx.format import encode
from slimnet._deploy.onnx.importing.translation import TRANSLATIONS
from tests.ops.checks import Trial, expected_values
from tests.ops.table import all_cases

# Their cases give booleans or integers, start from booleans, or work across the first axis.
ONLY_REFUSED = {
    "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not", "Where",
    "Shape", "Cast", "CastLike", "Tile", "Expand",
}  # fmt: skip


@cache
def cases_by_op():
    claimed = {name.lower() for name in TRANSLATIONS} | {"batchnorm", "instancenorm"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in claimed:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    found = {}
    for case in node_cases._NodeTestCases:
        if len(case.model.graph.node) == 1:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.mark.parametrize("kind", sorted(TRANSLATIONS.keys() - ONLY_REFUSED))
def test_a_node_case_gives_the_expected_output_or_is_refused(kind, tmp_path):
    n_passed, path = 0, tmp_path / "case.onnx"
    for case in cases_by_op()[kind]:
        inputs, outputs = (list(map(as_array, values)) for values in case.data_sets[0])
        if not all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            continue
        file = onnx.ModelProto.FromString(case.model.SerializeToString())
        for info, x in zip(file.graph.input[1:], inputs[1:], strict=True):
            file.graph.initializer.append(numpy_helper.from_array(np.asarray(x), info.name))
        onnx.save(file, path)
        for info, expected in zip(file.graph.output, outputs, strict=True):
            try:
                model = sn.load(path, outputs=info.name)
            except ValueError as error:
                assert "case.onnx" in str(error) and "malformed" not in str(error), case.name
                continue
            if np.isfinite(inputs[0]).all():
                actual = model.predict(inputs[0])
                np.testing.assert_allclose(
                    actual, expected, 1e-3, 1e-5, err_msg=case.name, strict=True
                )
                n_passed += 1
    assert n_passed or kind in NO_CASE_FITS


# In each of their cases, the other operand differs from one example to the next.
NO_CASE_FITS = {"Concat", "Sum", "Mean", "Max", "Min"}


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

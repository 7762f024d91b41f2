"""Random chains of nodes, in which layouts and the examples' axis move, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import slimnet as sn
from tests.oracles.random_onnx import Chain
from tests.oracles.runtimes import assert_runs_as_predict


def in_runtime(path, batches):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {"x": x})[0] for x in batches])


@pytest.mark.parametrize("first_seed", [0, 100, 900])
def test_a_chain_is_refused_or_gives_the_same_at_any_batch_size_and_exported(first_seed, tmp_path):
    path, n_passed = tmp_path / "chain.onnx", 0
    for seed in range(first_seed, first_seed + 100):
        chain = Chain(seed)
        onnx.save(chain.model("N" if seed % 3 == 2 and chain.batch > 1 else None), path)
        x = chain.normal(2 * chain.batch, *chain.example)
        try:
            expected = in_runtime(path, np.split(x, 2))
        except (Fail, InvalidArgument, RuntimeException):
            continue
        try:
            model = sn.load(path)
        except ValueError as error:
            assert "malformed" not in str(error), seed
            continue
        model.export(path)
        if not model._state.interface.is_plain:
            np.testing.assert_allclose(in_runtime(path, np.split(x, 2)), expected, 1e-3, 1e-3)
            continue
        for found in (model.predict(x), in_runtime(path, [x])):
            np.testing.assert_allclose(found, expected, 1e-3, 1e-3, err_msg=str(seed), strict=True)
        if seed % 2 == 0:
            assert_runs_as_predict(model, x, lite := path.with_suffix(".tflite"), 1e-3, 1e-3)
            np.testing.assert_allclose(sn.load(lite).predict(x), expected, 1e-3, 1e-3)
        n_passed += 1
    assert n_passed > 50

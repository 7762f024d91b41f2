"""Networks that hold their own derivatives, cut and then run by the real runtimes."""

import pytest

from tests.model.derivative_networks import SHAPES, model_and_inputs
from tests.oracles.runtimes import RUNTIMES, assert_runs_as_predict


@pytest.mark.parametrize("ending", RUNTIMES)
@pytest.mark.parametrize("network", SHAPES)
def test_each_runtime_gives_the_derivatives(network, ending, tmp_path):
    model, x = model_and_inputs(network)
    assert_runs_as_predict(model.prune({"h1": [2]}), x, tmp_path / f"net{ending}")

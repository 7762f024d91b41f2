"""The kernels of layer norm and RMS norm, over sizes that the op table does not reach."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._ops.layer_norm import LayerNorm, RMSNorm
from tests.cpu.composites import assert_kernels_match_spelling
from tests.ops.table import Draw


@pytest.mark.parametrize("shape", [(1, 70_001), (40_001, 3), (301, 385)])
@pytest.mark.parametrize("kind", [LayerNorm, RMSNorm])
def test_long_rows_and_many_rows_keep_float32_accurate(kind, shape, instruction_set):
    draw = Draw(0)
    arrays = [draw.positive(*shape), *draw.normal(1 + kind.centres, shape[1])]
    assert_kernels_match_spelling(lambda *x: [kind.apply(*x, 0.01)], arrays, "float32", 3e-6)


@pytest.mark.parametrize("width", [3, 10, 97])
def test_a_mean_far_from_zero_costs_no_digits(width, instruction_set):
    rows = np.float32(Draw(0).normal(4, width) * [[0], [0], [1], [1]] + [[0.1], [7e8], [1e5], [0]])
    x, exact = sn.placeholder(sn.float32, rows.shape), rows.astype(float)
    centred = exact - exact.mean(1, keepdims=True)
    wanted = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-12)
    found = sn.Session().run(LayerNorm.apply(x, 1, 0, 1e-12), {x: rows})
    np.testing.assert_allclose(found, wanted, atol=1e-6)

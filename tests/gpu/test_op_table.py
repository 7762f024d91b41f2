"""The op table on the GPU."""

from functools import partial

import pytest

from tests.gpu.sessions import on_gpu
from tests.ops import checks
from tests.ops.table import all_cases

# The other checks are of graphs and of constant folding, which no device takes part in.
CHECKS = [
    checks.check_values,
    checks.check_gradients,
    checks.check_second_derivatives,
    checks.check_empty_and_single,
    checks.check_layouts,
]


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_op_agrees_with_its_oracle(case, widths, cupy):
    # Where there are several GPUs this is not the current one, so no op may rely on that.
    on_last_gpu = partial(on_gpu, number=cupy.cuda.runtime.getDeviceCount() - 1)
    for check in CHECKS:
        check(case, on_last_gpu)
    checks.check_widths(case, [on_last_gpu], widths)

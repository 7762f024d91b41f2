"""Everything in tests/gpu/, with the ``.cu`` files running on the CPU."""

# ruff: noqa: F403
import numpy as np
import pytest

from tests.gpu.test_kernels import *
from tests.gpu.test_model import *
from tests.gpu.test_model import images, new_model
from tests.gpu.test_op_table import *
from tests.gpu.test_running import *
from tests.oracles.emulation import streams
from tests.oracles.emulation.device import emulated


@pytest.fixture
def cupy():
    with emulated() as module:
        yield module


@pytest.fixture
def widths():
    return (2, 19, 33)


def test_a_warm_step_of_fit_is_one_graph_and_sends_only_row_numbers(cupy):
    def traffic(epochs):
        streams.counts.clear()
        new_model("cuda").fit(*images(16), epochs=epochs, batch_size=8, verbose=0)
        return streams.counts.copy()

    two_steps = traffic(2) - traffic(1)
    assert two_steps.pop("bytes") < images(1)[0].nbytes
    assert two_steps == {"graphs": 2, "copies": 4}


@pytest.mark.parametrize("fault", ["missing barrier", "divergent barrier", "overrun"])
def test_the_emulation_catches_a_broken_kernel(fault):
    def reversal(barrier="__syncthreads();", offset=0):
        code = f"""
            extern "C" __global__ void __launch_bounds__(4) reverse(int* x, const int*) {{
                __shared__ int seen[4];
                seen[threadIdx.x] = x[threadIdx.x];
                {barrier}
                x[threadIdx.x + {offset}] = seen[3 - threadIdx.x];
            }}"""
        with emulated() as cupy:
            x = cupy.empty((4,), np.int32)
            x.set(np.int32([1, 2, 3, 4]))
            cupy.RawModule(code=code).get_function("reverse")((1,), (4,), (x, None))
            result = x.get()[offset:].tolist()
            del x
        assert result == [4, 3, 2, 1][: 4 - offset]

    reversal()
    faults = {
        "missing barrier": {"barrier": ""},
        "divergent barrier": {"barrier": "if (threadIdx.x) __syncthreads();"},
        "overrun": {"offset": 1},
    }
    with pytest.raises(AssertionError):
        reversal(**faults[fault])

"""What all else stands on, one thing at a time: copies, a launch, a table of jobs, and a graph."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._cuda.driver import download
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.merging import callable_for, merged
from tests.gpu.sessions import on_gpu

X = np.arange(1000, dtype=np.float32)


@pytest.fixture
def kernels(cupy):
    return CudaKernels()


def negation(kernels, x):
    """Return an array of zeros, and the launch that fills it with ``-x``."""
    out = kernels.asarray(np.zeros_like(x))
    return out, *kernels.elementwise("Neg", out, [kernels.asarray(x)]).launches


def test_an_array_goes_to_the_gpu_and_back(kernels):
    np.testing.assert_array_equal(download(kernels.asarray(X)), X)


def test_bytes_go_through_pinned_memory_and_an_event_says_when(kernels):
    gpu, on_device = kernels.gpu, kernels.empty(X.shape, X.dtype)
    there, back = (gpu.shared(name, X.nbytes, pinned=True).view(X.dtype) for name in "ab")
    there[...] = X
    gpu.send(on_device, there.ctypes.data, X.nbytes)
    gpu.fetch(back.ctypes.data, on_device)()
    np.testing.assert_array_equal(back, X)


def test_a_kernel_takes_its_struct_by_value(kernels):
    out, launch = negation(kernels, X)
    callable_for(kernels.gpu, launch)()
    np.testing.assert_array_equal(download(out), -X)


def test_a_kernel_takes_a_table_of_jobs(kernels):
    (long, first), (short, second) = negation(kernels, X), negation(kernels, X[:3])
    (both,) = merged([first, second])
    callable_for(kernels.gpu, both)()
    np.testing.assert_array_equal([*download(long), *download(short)], [*-X, *-X[:3]])


def test_a_guard_that_is_set_stops_a_kernel(kernels):
    out, launch = negation(kernels, X)
    callable_for(kernels.gpu, launch, kernels.asarray(np.ones(1, np.int32)))()
    assert not download(out).any()


def test_a_graph_runs_when_it_is_launched_and_not_when_it_is_captured(kernels):
    out, launch = negation(kernels, X)
    graph = kernels.gpu.capture([callable_for(kernels.gpu, launch)])
    assert not download(out).any()
    graph()
    np.testing.assert_array_equal(download(out), -X)


def test_blocks_share_a_sum_through_barriers_and_tickets(kernels):
    total, x = kernels.empty((), X.dtype), kernels.asarray(np.ones(100_000, X.dtype))
    (launch,) = kernels.reduce("Sum", total, x, [0]).launches
    for _ in range(2):
        callable_for(kernels.gpu, launch)()
        assert download(total) == 100_000


def test_a_session_feeds_multiplies_and_fetches(cupy):
    x = sn.placeholder(sn.float32, [2, 3])
    assert on_gpu().run(x @ sn.transpose(x), {x: X[:6].reshape(2, 3)}).tolist() == [
        [5, 14],
        [14, 50],
    ]

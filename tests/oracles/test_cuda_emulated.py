"""Everything in tests/gpu/, with the ``.cu`` files running on the CPU."""

# ruff: noqa: F403
import numpy as np
import pytest

import slimnet as sn
from slimnet._cuda.driver import Link
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.merging import callable_for
from tests.gpu.test_basics import *
from tests.gpu.test_benchmark_networks import *
from tests.gpu.test_embeddings import *
from tests.gpu.test_kernels import *
from tests.gpu.test_model import *
from tests.gpu.test_model import images, new_model
from tests.gpu.test_op_table import *
from tests.gpu.test_running import *
from tests.gpu.test_sequences import *
from tests.gpu.test_several_gpus import *
from tests.gpu.test_several_gpus import Replicated, gpus
from tests.oracles.emulation import streams
from tests.oracles.emulation.device import emulated


@pytest.fixture
def cupy():
    with emulated() as module:
        yield module


@pytest.fixture
def n_gpus(cupy):
    return cupy.cuda.runtime.getDeviceCount()


@pytest.fixture
def widths():
    return (2, 19, 33)


def test_a_warm_step_of_fit_is_one_graph_sends_only_row_numbers_and_is_not_waited_for(cupy):
    def traffic(epochs):
        streams.counts.clear()
        new_model("cuda").fit(*images(16), epochs=epochs, batch_size=4, verbose=0)
        return streams.counts.copy()

    epoch = traffic(2) - traffic(1)
    assert epoch.pop("bytes") < images(1)[0].nbytes
    assert epoch == {"graphs": 4, "graphs in time": 3, "copies": 8}


def products_and_overlap(work):
    """Return the matrix products on each GPU, and how many kernels run at once on average."""
    streams.kernels_run.clear()
    start = streams.longest_chain()
    work()
    products = [
        sum(n for (on, name), n in streams.kernels_run.items() if on == gpu and "Product" in name)
        for gpu in range(3)
    ]
    return products, streams.kernels_run.total() / (streams.longest_chain() - start)


@pytest.mark.parametrize("with_fallback", [False, True])
def test_the_replicas_of_a_graph_work_at_the_same_time_on_their_own_gpus(cupy, with_fallback):
    def twist(x):
        return x * sn.stop_gradient(sn.reduce_prod(sn.cos(x), 1, True)) if with_fallback else x

    network, session = Replicated(gpus(0, 1, 2), depth=12, twist=twist), sn.Session()
    network.trained(session, 1)
    streams.counts.clear()
    products, overlap = products_and_overlap(lambda: session.run(network.update, network.feeds))
    assert products[0] == products[1] == products[2] > 12
    assert overlap > 2.2
    # Feeds and results for each GPU; the weights out and the gradients back for two of them.
    assert streams.counts["copies"] == 3 * 2 + 2 * 2


def test_the_replicas_of_fit_work_at_the_same_time_on_their_own_gpus(cupy):
    def network(x):
        return sn.slim.stack(x, sn.slim.fully_connected, [4] * 12, activation_fn=sn.tanh)

    model, x = sn.Model(network, (4,), loss="mse", seed=0, device="cuda"), np.eye(4)
    products, overlap = products_and_overlap(
        lambda: model.fit(x, x, epochs=5, strategy=gpus(2, 1), verbose=0)
    )
    assert products[1] == products[2] > 5 * 12 > products[0]
    assert overlap > 1.7


def _kernel_on_foreign_memory(first, second):
    step = first.copy(first.empty((4,), int), second.empty((4,), int))
    callable_for(first.gpu, *step.launches)()


def _graph_on_another_device(first, second):
    step = second.copy(second.empty((4,), int), second.empty((4,), int))
    second.gpu.capture([callable_for(second.gpu, *step.launches)])()


def _read_before_the_copy_arrives(first, second):
    target = second.empty((4,), int)
    Link(first.gpu, first.empty((4,), int), second.gpu, target).send()
    second.to_host(target)


def _overwrite_what_is_being_sent(first, second):
    source = first.empty((4,), int)
    link = Link(first.gpu, source, second.gpu, second.empty((4,), int))
    link.send()
    source[...] = 0


def _send_from_another_device(first, second):
    Link(second.gpu, second.empty((4,), int), first.gpu, first.empty((4,), int)).send()


def _copy_on_the_default_stream(first, second):
    target, source = first.empty((4,), int), second.empty((4,), int)
    target.data.copy_from_device_async(source.data, source.nbytes)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (_kernel_on_foreign_memory, "needs memory of device 0, but is given that of 1"),
        (lambda first, second: second.empty((4,), int) + 1, "needs memory of device 0"),
        (lambda first, second: second.empty((4,), int).get(), "needs memory of device 0"),
        (_graph_on_another_device, "launched on another device"),
        (_read_before_the_copy_arrives, "default stream of device 1 does not wait"),
        (_overwrite_what_is_being_sent, "default stream of device 0 does not wait"),
        (_send_from_another_device, "recorded on another device's stream"),
        (_copy_on_the_default_stream, "holds up both"),
    ],
)
def test_the_emulation_catches_a_wrong_device_and_a_missing_wait(cupy, fault, message):
    with pytest.raises(AssertionError, match=message):
        fault(CudaKernels(0), CudaKernels(1))


@pytest.mark.parametrize("fault", ["missing barrier", "divergent barrier", "overrun", "no room"])
def test_the_emulation_catches_a_broken_kernel(fault):
    def reversal(barrier="__syncthreads();", offset=0, shared_bytes=16):
        code = f"""
            extern "C" __global__ void __launch_bounds__(4) reverse(int* x, const int*) {{
                int* seen = (int*)dynamic_shared;
                seen[threadIdx.x] = x[threadIdx.x];
                {barrier}
                x[threadIdx.x + {offset}] = seen[3 - threadIdx.x];
            }}"""
        with emulated() as cupy:
            x = cupy.empty((4,), np.int32)
            x.set(np.int32([1, 2, 3, 4]))
            cupy.RawModule(code=code).get_function("reverse")(
                (1,), (4,), (x, None), shared_mem=shared_bytes
            )
            result = x.get()[offset:].tolist()
            del x
        assert result == [4, 3, 2, 1][: 4 - offset]

    reversal()
    faults = {
        "missing barrier": {"barrier": ""},
        "divergent barrier": {"barrier": "if (threadIdx.x) __syncthreads();"},
        "overrun": {"offset": 1},
        "no room": {"shared_bytes": 12},
    }
    with pytest.raises(AssertionError):
        reversal(**faults[fault])


def test_a_step_with_the_rounding_in_place_is_one_graph_too(cupy):
    (x, y), model = images(16), new_model("cuda")
    model.fit(x, y, epochs=8, batch_size=4, verbose=0)

    def traffic(epochs):
        tiny = model.quantize(x)
        streams.counts.clear()
        optimizer = sn.train.MomentumOptimizer(0.01, 0.9)
        tiny.fit(x, y, epochs=epochs, batch_size=4, optimizer=optimizer, verbose=0)
        return streams.counts.copy()

    epoch = traffic(2) - traffic(1)
    assert epoch.pop("bytes") < images(1)[0].nbytes
    assert epoch == {"graphs": 4, "graphs in time": 3, "copies": 8}

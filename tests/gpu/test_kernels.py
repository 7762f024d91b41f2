"""The kernels at sizes that need many tiles and blocks, and at the edges of floating point."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import slimnet as sn
from slimnet._base.kernels import Kernels
from slimnet._cpu.kernels import CpuKernels
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.launch import Grid, launch
from slimnet._cuda.merging import callable_for
from slimnet._ops.fake_quant import fake_quant
from slimnet._ops.int8.grid import Grid as IntegerGrid
from tests.gpu.sessions import on_gpu

pytestmark = pytest.mark.usefixtures("cupy")
drawn = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
# How work is split depends on the GPU's size.
gpu_sizes = st.sampled_from([1, 6, 132])
floats = st.sampled_from(["float32", "float64"])


def computed(build, *arrays, session=on_gpu, gradients=False):
    """Return what `build` makes of fed arrays, and optionally the gradients of its weighted sum."""
    with sn.Graph().as_default() as graph:
        inputs = [sn.placeholder(x.dtype, x.shape) for x in map(np.asarray, arrays)]
        fetches = build(*inputs)
        if gradients:
            weights = np.cos(np.arange(fetches.shape.num_elements())).reshape(
                fetches.shape.as_list()
            )
            weights = sn.constant(weights.astype(fetches.dtype.name))
            fetches = [fetches, *sn.gradients(fetches, inputs, weights)]
    with session(graph=graph) as running:
        # As in a large plan, so that kernels meet results that take the place of an input.
        running._store.unshared_bytes = 0
        feeds = dict(zip(inputs, arrays, strict=True))
        assert "fallback" not in running.explain(fetches, feeds)
        return running.run(fetches, feeds)


def assert_as_on_the_cpu(build, shapes, dtype, n_multiprocessors):
    """Compare values and gradients with those of the CPU in float64."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    expected = computed(
        build, *(x.astype(float) for x in arrays), session=sn.Session, gradients=True
    )
    actual = computed(
        build, *arrays, session=lambda graph: on_gpu(graph, n_multiprocessors), gradients=True
    )
    tolerance = 2e-5 if dtype == "float32" else 1e-12
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max(initial=1))


@drawn
@given(
    st.integers(1, 270),
    st.integers(1, 300),
    st.integers(1, 70),
    st.booleans(),
    st.booleans(),
    floats,
    gpu_sizes,
)
def test_matmul_of_any_shape(n_rows, n_terms, n_columns, turn_a, turn_b, dtype, size):
    a, b = (n_rows, n_terms)[:: -1 if turn_a else 1], (n_terms, n_columns)[:: -1 if turn_b else 1]

    def build(a, b, bias, addend):
        return sn.matmul(a, b, turn_a, turn_b) + bias + addend

    assert_as_on_the_cpu(build, [a, b, (n_columns,), (n_rows, n_columns)], dtype, size)


@drawn
@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from("ab ")), min_size=1, max_size=3),
    st.tuples(st.integers(1, 140), st.integers(1, 200), st.integers(1, 20)),
    st.booleans(), st.booleans(), floats, gpu_sizes,
)  # fmt: skip
def test_stacks_of_matrices_that_broadcast(stack, sizes, turn_a, turn_b, dtype, size):
    a, b = ([1 if lacking == name else n for n, lacking in stack] for name in "ab")
    shapes = [*a, *sizes[:2][:: -1 if turn_a else 1]], [*b, *sizes[1:][:: -1 if turn_b else 1]]
    assert_as_on_the_cpu(lambda a, b: sn.matmul(a, b, turn_a, turn_b), shapes, dtype, size)


def test_a_stack_of_any_height_is_one_job():
    kernels = CudaKernels()
    out, a, b = (kernels.empty((100, 100, 3, 3), np.float32) for _ in range(3))
    (only,) = kernels.batch_matmul(out, a, b).launches
    assert len(only.jobs) == 1


@st.composite
def slides(draw):
    taps, stride, dilation = (
        draw(st.integers(1, 4)),
        draw(st.integers(1, 4)),
        draw(st.integers(1, 3)),
    )
    padding = [draw(st.integers(0, 3)), draw(st.integers(0, 3))]
    size = max((taps - 1) * dilation + 1 - sum(padding), 1) + draw(st.integers(0, 9))
    return size, taps, stride, dilation, padding


@drawn
@given(slides(), slides(), st.integers(1, 21), st.integers(1, 41), st.booleans(), floats, gpu_sizes)
def test_convolution_of_any_geometry(down, along, channels, width, depthwise, dtype, size):
    pixels, taps, strides, dilations, padding = zip(down, along, strict=True)

    def build(x, filters):
        convolve = sn.nn.depthwise_conv2d if depthwise else sn.nn.conv2d
        pads = [[0, 0], *padding, [0, 0]]
        return convolve(x, filters, [1, *strides, 1], pads, dilations=list(dilations))

    shapes = [(3, *pixels, channels), (*taps, channels, 1 if depthwise else width)]
    assert_as_on_the_cpu(build, shapes, dtype, size)


@pytest.mark.parametrize("width", [8, 13, 19, 27, 37, 64, 70])
def test_every_tile_with_a_whole_epilogue(width):
    def build(x, filters, bias, addend):
        return sn.nn.relu(sn.nn.conv2d(x, filters, 1, "SAME") + bias + addend)

    shapes = [(2, 9, 9, 5), (3, 3, 5, width), (width,), (2, 9, 9, width)]
    assert_as_on_the_cpu(build, shapes, "float32", 1)


@drawn
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 7, 37]), st.booleans()), min_size=1, max_size=3),
    st.sampled_from([sn.reduce_sum, sn.reduce_mean, sn.reduce_max, sn.reduce_min]),
    floats,
    gpu_sizes,
)
def test_reduction_over_any_axes(axes, reduce, dtype, size):
    shape, reduced = [n for n, _ in axes], [axis for axis, (_, flag) in enumerate(axes) if flag]
    assert_as_on_the_cpu(lambda x: reduce(x, reduced), [shape], dtype, size)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_integers_reduce_exactly_over_many_blocks(dtype, axis):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, (3000, 5)).astype(dtype)
    if dtype == "bool":
        x[:, 0], x[2222, :3] = False, [True, False, False]
        ours, theirs = (sn.reduce_all, sn.reduce_any), [x.all(axis), x.any(axis)]
    else:
        ours = sn.reduce_sum, sn.reduce_max, sn.reduce_min
        theirs = [x.sum(axis, x.dtype), x.max(axis), x.min(axis)]
    np.testing.assert_array_equal(computed(lambda x: [f(x, axis) for f in ours], x), theirs)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_extreme_is_found_and_a_nan_comes_before_all(axis):
    x = np.random.default_rng(0).integers(-3, 4, (3000, 7)).astype(np.float32)
    x[:, 1], x[:, 2], x[[1500, 2900], 3], x[5, 4:] = -np.inf, np.inf, np.nan, np.nan
    found = computed(lambda x: [sn.argmax(x, axis), sn.argmin(x, axis, output_type="int32")], x)
    np.testing.assert_array_equal(found, [x.argmax(axis), x.argmin(axis)])


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float32", "float64"])
def test_division_rounds_down_as_numpys_does(dtype):
    if "int" in dtype:
        ends = np.iinfo(dtype)
        x = np.append(np.arange(-7, 8).astype(dtype), np.array([ends.min, ends.max], dtype))
        y = x[x != 0]
    else:
        x = y = np.array([1, 0.1, -0.1, -6, 3, 0, -0.0, 1e15, 5e-8, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = np.divmod(x[:, None], y)
    np.testing.assert_array_equal(computed(lambda x, y: [x // y, x % y], x[:, None], y), expected)


def test_integer_powers_wrap_and_a_negative_one_is_refused():
    x, y = np.int32([[-3], [0], [7]]), np.int32([0, 1, 5, 40])
    np.testing.assert_array_equal(computed(sn.pow, x, y), x**y)
    with pytest.raises(sn.errors.InvalidArgumentError, match="negative integer powers"):
        computed(lambda x, y: sn.pow(x, y - 1), x[:1], y)


def test_one_hot_resizing_and_casts_need_no_fallback():
    def build(labels, image):
        resized = [sn.nn.resize(image, [5, 3], method) for method in ("nearest", "bilinear")]
        hot = sn.one_hot(labels, 3, axis=0)
        return [hot, *resized, *sn.gradients(resized, image)]

    arrays = np.uint8([2, 0, 7]), np.arange(8.0).reshape(1, 2, 2, 2)
    expected = computed(build, *arrays, session=sn.Session)
    assert expected[0].tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]
    for ours, theirs in zip(computed(build, *arrays), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-14)
    truths = computed(lambda x: sn.cast(x, "bool"), [0, 0.5, -0.0, np.nan])
    assert truths.tolist() == [False, True, False, True]


def test_fake_quantization_and_its_gradient_need_no_fallback():
    assert_as_on_the_cpu(lambda x: fake_quant(x, IntegerGrid(0.01, 30)), [(40, 7)], "float64", 6)


@pytest.mark.parametrize("channels", [1, 19, 37, 300])
def test_batch_norm_over_many_blocks(channels):
    def build(x, scale, offset):
        return sn.nn.fused_batch_norm(x, scale, offset)[0]

    shapes = [(6000 // channels, 2, 2, channels), (channels,), (channels,)]
    assert_as_on_the_cpu(build, shapes, "float32", 6)


@pytest.mark.parametrize("shape", [(700, 3), (9, 130), (2, 3000)])
def test_softmax_over_rows_of_any_width(shape):
    assert_as_on_the_cpu(sn.nn.log_softmax, [shape], "float32", 6)


@pytest.mark.parametrize("pool", [sn.nn.max_pool, sn.nn.avg_pool])
def test_overlapping_pools_with_ties(pool):
    def build(x):
        rounded = x + sn.stop_gradient(sn.round(x) - x)
        return pool(sn.nn.relu(rounded), [1, 3, 4, 1], [1, 2, 1, 1], "SAME")

    assert_as_on_the_cpu(build, [(3, 10, 9, 7)], "float64", 6)


def test_long_running_sums_and_weighted_sums():
    x = np.random.default_rng(0).normal(size=(3, 5000, 2))
    sums = computed(lambda x: sn.cumsum(x, 1, reverse=True), x)
    np.testing.assert_allclose(sums, x[:, ::-1].cumsum(1)[:, ::-1], 0, 1e-11)
    kernels = on_gpu()._store.kernels
    total = kernels.empty((), float)
    step = kernels.weighted_sum(total, kernels.asarray(x), kernels.asarray(x[:, :1]))
    callable_for(kernels.gpu, *step.launches)()
    np.testing.assert_allclose(total.get(), (x * x[:, :1]).sum(), 1e-12)


@pytest.mark.parametrize("shape", [(1_000_000,), (250_000, 4)])
def test_a_long_mean_does_not_drift(shape):
    mean = computed(lambda x: sn.reduce_mean(x, 0), np.full(shape, 0.3, np.float32))
    np.testing.assert_array_equal(mean, np.float32(0.3))


def test_a_long_product_does_not_drift():
    a = np.full((1, 50_000), 0.3, np.float32)
    total = computed(sn.matmul, a, np.ones_like(a).T, session=lambda graph: on_gpu(graph, 1))
    np.testing.assert_allclose(total, 15_000, 3e-5)


def test_a_large_mean_does_not_cancel_the_spread():
    x = np.random.default_rng(0).normal(5000, 1, (50, 10, 10, 3)).astype(np.float32)
    y = computed(lambda x: sn.nn.fused_batch_norm(x, [1.0] * 3, [0.0] * 3, epsilon=1e-4)[0], x)
    np.testing.assert_allclose(y.std((0, 1, 2), float), 1, 1e-4)


@pytest.mark.parametrize(
    "unit", [np.float32(1e30), np.float32(1e-30), np.float64(1e300), np.float64(1e-300)]
)
def test_squares_do_not_leave_the_range_of_a_norm(unit):
    norm = computed(lambda a, b: sn.global_norm([a, b]), np.full(10_000, unit * 3 / 100), unit * 4)
    np.testing.assert_allclose(norm, unit * 5, 1e-6)


def test_extreme_logits_give_the_exact_loss():
    def build(logits):
        loss = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=[1], logits=logits)
        return [loss, *sn.gradients(loss, logits)]

    loss, grad = computed(build, np.float32([[500, -500]]))
    assert (loss.tolist(), grad.tolist()) == ([1000], [[1, -1]])


@pytest.mark.parametrize(
    "build",
    [
        sn.nn.relu,
        sn.nn.relu6,
        sn.nn.softmax,
        sn.reduce_max,
        sn.reduce_min,
        lambda x: sn.maximum(x, 0),
        lambda x: sn.minimum(0.0, x),
        lambda x: sn.nn.relu(x @ sn.ones([2, 2])),
        lambda x: sn.global_norm([x, x + np.inf]),
        lambda x: sn.nn.max_pool(sn.reshape(x, [1, 1, 2, 1]), [1, 1, 2, 1], 1, "VALID"),
    ],
)
def test_a_nan_is_never_hidden(build):
    for x in ([np.nan, 1], [1, np.nan]):
        assert np.isnan(computed(build, np.float32([x]))).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_streams_are_those_of_the_cpu(dtype):
    uniform = sn.random_uniform([5001], dtype=dtype, seed=1)
    dropped = sn.nn.dropout(sn.ones([5001], dtype), keep_prob=0.7, seed=2)
    normal = sn.truncated_normal([5001], dtype=dtype, seed=3)
    with sn.Session() as cpu, on_gpu() as gpu:
        for _ in range(2):
            ours, theirs = (session.run([uniform, dropped, normal]) for session in (gpu, cpu))
            np.testing.assert_array_equal(ours[:2], theirs[:2])
            np.testing.assert_allclose(ours[2], theirs[2], 0, 4 * np.finfo(dtype).eps * 2)


def test_every_kernel_of_the_cpu_is_one_that_each_device_must_have():
    methods = {name for name in vars(CpuKernels) if not name.startswith("_")} - {"xp"}
    assert methods == Kernels.__abstractmethods__
    assert not CudaKernels.__abstractmethods__


def test_the_launcher_refuses_what_a_kernel_does_not_declare():
    kernels = CudaKernels()
    x = kernels.empty((4,), np.float32)

    def check(**changes):
        fields = {"failed": kernels.gpu.failed, "x": x, "size": 4} | changes
        return launch("CheckFinite", x.dtype, 1, **fields)

    assert check().name == "CheckFinite_float32"
    with pytest.raises(TypeError, match="x must be float32, not float64"):
        check(x=kernels.empty((4,), np.float64))
    with pytest.raises(TypeError, match="x is on the host"):
        check(x=np.zeros(4, np.float32))
    with pytest.raises(ValueError, match="x must be contiguous"):
        check(x=x[::2])
    with pytest.raises(TypeError, match="length"):
        check(length=4)
    with pytest.raises(TypeError, match="not declared for int32"):
        launch("CheckFinite", np.dtype("int32"), 1)
    with pytest.raises(ValueError, match="shared_bytes=50000"):
        launch("CheckFinite", x.dtype, Grid(1, shared_bytes=50_000))
    with pytest.raises(OverflowError):
        check(size=2**31)
    with pytest.raises(sn.errors.ResourceExhaustedError, match="the limit is 1,073,741,824"):
        kernels.copy(*[kernels.xp.broadcast_to(x, (2**29, 4))] * 2)

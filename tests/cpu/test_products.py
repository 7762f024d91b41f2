"""Matrix products and convolutions against NumPy in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from slimnet._base.epilogue import Epilogue
from slimnet._base.windows import slide
from slimnet._cpu import bands, convolution_rules, isa
from slimnet._cpu.kernels import CpuKernels

WIDTHS = [*range(1, 34), 48, 65, 130]


def patches(window, image, filler=0):
    """Return [batch, row, column, channel, tap row, tap column]."""
    padding = [(0, 0), *((walk.pad, walk.pad_after) for walk in window), (0, 0)]
    padded = np.pad(image, padding, constant_values=filler)
    spans = [(walk.taps - 1) * walk.dilation + 1 for walk in window]
    down, across = window
    view = sliding_window_view(padded, spans, (1, 2))
    view = view[:, :: down.stride, :: across.stride, :, :: down.dilation, :: across.dilation]
    return view[:, : down.steps, : across.steps]


def convolved(window, image, filters, depthwise):
    windows = patches(window, image.astype(float))
    if depthwise:
        return np.einsum("nyxcij,ijc->nyxc", windows, filters[..., 0])
    return np.tensordot(windows, filters, [(4, 5, 3), (0, 1, 2)])


def by_image(window, sizes, filters, grad, depthwise):
    sources = patches(window, np.arange(np.prod(sizes)).reshape(sizes), filler=np.prod(sizes))
    formula = "nyxc,ijco->nyxcij" if depthwise else "nyxo,ijco->nyxcij"
    terms = np.einsum(formula, grad.astype(float), filters, optimize=not depthwise)
    return np.bincount(sources.ravel(), terms.ravel(), np.prod(sizes) + 1)[:-1].reshape(sizes)


def by_filter(window, image, grad, depthwise):
    windows = patches(window, image.astype(float))
    if depthwise:
        return np.einsum("nyxcij,nyxc->ijc", windows, grad)[..., None]
    return np.tensordot(windows, grad, [(0, 1, 2)] * 2).transpose(1, 2, 0, 3)


def some_epilogue(bench, sizes, with_moments):
    """Return a random choice of stages, and the function that applies them."""
    has = bench.rng.random(5) < 0.5
    epilogue = Epilogue(
        bench.normal(sizes[-1]) if has[0] else None,
        bench.normal(*sizes) if has[1] else None,
        bench.normal(*sizes) if has[2] else None,
        *((0.0, bench.rng.choice([6.0, np.inf])) if has[3] else (-np.inf, np.inf)),
        [bench.blank(sizes[-1]), bench.blank(sizes[-1])] if has[4] and with_moments else None,
    )

    def check(actual, product, ulps):
        y = sum((term for term in epilogue[:2] if term is not None), product)
        # Errors are relative to the sums, however much of them the clip removes.
        ulps *= max(np.abs(y).max() / 6, 1) if has[3] else 1
        y = np.clip(y, epilogue.low, epilogue.high)
        y = y if epilogue.gate is None else np.where(epilogue.gate > 0, y, 0)
        bench.check(actual, y, ulps)
        if epilogue.moments:
            bench.check(epilogue.moments[0], actual.mean((0, 1, 2), np.longdouble))
            bench.check(epilogue.moments[1], actual.var((0, 1, 2), np.longdouble))

    return epilogue, check


def check_convolution(bench, window, batch, channels, width, depthwise=False, ulps=40):
    """Check a convolution and both of its gradients, and return the steps' labels."""
    width = channels if depthwise else width
    image = bench.normal(batch, window[0].size, window[1].size, channels)
    grad = bench.normal(batch, window[0].steps, window[1].steps, width)
    filters = bench.normal(window[0].taps, window[1].taps, channels, 1 if depthwise else width)
    labels = []
    for transposed, source, expected in (
        (False, image, convolved(window, image, filters, depthwise)),
        (True, grad, by_image(window, image.shape, filters, grad, depthwise)),
    ):
        out = bench.blank(*expected.shape)
        epilogue, check = some_epilogue(bench, out.shape, with_moments=True)
        kind = {
            "depthwise": depthwise,
            "transposed": transposed,
            "steady": bench.rng.random() < 0.5,
        }
        step = bench.kernels.convolve(out, source, filters, window, epilogue, **kind)
        bench.run(step)
        check(out, expected, ulps)
        labels.append(step.label)
    out = bench.blank(*filters.shape)
    step = bench.kernels.filter_gradient(out, image, grad, window, depthwise=depthwise)
    bench.run(step)
    bench.check(out, by_filter(window, image, grad, depthwise), ulps)
    return [*labels, step.label]


def use_winograd(monkeypatch, used):
    monkeypatch.setattr(convolution_rules, "winograd_pays", lambda *_, **__: used)


def square_window(size, taps=3, stride=1):
    return (slide(size, taps, stride, 1, "SAME"),) * 2


@pytest.mark.parametrize("taps", [3, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", ["direct", "winograd", "depthwise"])
def test_every_width_convolves_as_numpy_does(bench, monkeypatch, method, taps):
    use_winograd(monkeypatch, method == "winograd")
    window = slide(6, taps, 1, 1, "SAME"), slide(5, taps, 1, 1, "SAME")
    for width, channels in zip(WIDTHS, bench.rng.permutation(WIDTHS).tolist(), strict=True):
        labels = check_convolution(bench, window, 2, channels, width, method == "depthwise")
        assert all(label.startswith("winograd") == (method == "winograd") for label in labels)


@pytest.mark.parametrize("method", ["direct", "winograd", "depthwise"])
@pytest.mark.slow
def test_random_windows_convolve_as_numpy_does(bench, monkeypatch, method):
    use_winograd(monkeypatch, method == "winograd")
    draw = lambda low, high: int(bench.rng.integers(low, high + 1))  # noqa: E731

    def walk(winograd_taps):
        taps, stride, dilation = draw(1, 5), draw(1, 4), draw(1, 3)
        if method == "winograd":
            taps, stride, dilation = winograd_taps, 1, 1
        padding = ["SAME", "VALID", (draw(0, taps - 1 if method == "winograd" else 6), draw(0, 6))][
            draw(0, 2)
        ]
        least = 1 if padding == "SAME" else (taps - 1) * dilation + 1
        return slide(least + draw(0, 17), taps, stride, dilation, padding)

    for taps in (3, 5) * 20:
        monkeypatch.setattr(bands, "BAND_BYTES", 4 ** draw(3, 10))
        check_convolution(
            bench,
            (walk(taps), walk(taps)),
            draw(1, 5),
            draw(1, 18),
            draw(1, 18),
            method == "depthwise",
        )


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("taps", [3, 5])
def test_small_depthwise_filters_take_any_padding_size_and_width(bench, monkeypatch, taps, stride):
    draw = lambda low, high: int(bench.rng.integers(low, high + 1))  # noqa: E731
    has_gradients = taps <= isa.table(bench.dtype.itemsize).depthwise_taps
    for width in WIDTHS:
        monkeypatch.setattr(bands, "BAND_BYTES", 4 ** draw(3, 10))
        uneven = [(draw(0, taps - 1), draw(0, taps - 1)) for _ in range(2)]
        paddings = [["SAME", "VALID", pair][draw(0, 2)] for pair in uneven]
        sizes = [
            draw(2 if x == "SAME" else taps, n) for x, n in zip(paddings, (7, 36), strict=True)
        ]
        window = [slide(n, taps, stride, 1, pad) for n, pad in zip(sizes, paddings, strict=True)]
        labels = check_convolution(bench, window, draw(1, 2), width, width, depthwise=True)
        expected = [True, stride == 1 or has_gradients, has_gradients]
        assert [label.startswith("depthwise") for label in labels] == expected


@pytest.mark.parametrize("width", [5, 13, 35])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_depthwise_result_may_overwrite_its_addend(bench, width, transposed):
    window, image = square_window(9), bench.normal(1, 9, 9, width)
    filters, out = bench.normal(3, 3, width, 1), bench.normal(*image.shape)
    expected = out + convolved(window, image, filters[::-1, ::-1] if transposed else filters, True)
    kind = {"depthwise": True, "transposed": transposed, "steady": False}
    bench.run(bench.kernels.convolve(out, image, filters, window, Epilogue(addend=out), **kind))
    bench.check(out, expected)


def test_a_stride_of_two_takes_winograd_forwards_at_any_size_and_padding(bench, monkeypatch):
    use_winograd(monkeypatch, True)
    draw = lambda low, high: int(bench.rng.integers(low, high + 1))  # noqa: E731
    for width in WIDTHS:
        monkeypatch.setattr(bands, "BAND_BYTES", 4 ** draw(3, 10))
        paddings = [["SAME", "VALID", (draw(0, 2), draw(0, 3))][draw(0, 2)] for _ in range(2)]
        window = [slide(draw(1 if x == "SAME" else 3, 19), 3, 2, 1, x) for x in paddings]
        labels = check_convolution(bench, window, draw(1, 3), draw(1, 20), width, ulps=15)
        assert [label.startswith("winograd") for label in labels] == [True, False, False]


def test_sequences_take_winograd_at_any_dilation_length_and_padding(bench, monkeypatch):
    use_winograd(monkeypatch, True)
    draw = lambda low, high: int(bench.rng.integers(low, high + 1))  # noqa: E731
    for width in WIDTHS:
        monkeypatch.setattr(bands, "BAND_BYTES", 4 ** draw(3, 10))
        dilation = draw(1, 4) ** 2
        span = 4 * dilation
        padding = ["SAME", "VALID", (span, 0), (draw(0, span), draw(0, span))][draw(0, 3)]
        length = draw(1, 90) + span * (padding != "SAME")
        window = slide(draw(1, 2), 1, 1, 1, "SAME"), slide(length, 5, 1, dilation, padding)
        labels = check_convolution(bench, window, draw(1, 3), draw(1, 20), width, ulps=15)
        assert all(label.startswith("winograd") for label in labels)


@pytest.mark.parametrize("taps", [3, 5])
def test_winograd_errs_by_a_few_parts_in_a_million(bench, monkeypatch, taps):
    use_winograd(monkeypatch, True)
    check_convolution(bench, square_window(16, taps), 2, 128, 128, ulps=40)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_winograd_keeps_a_bad_pixel_within_its_windows(bench, monkeypatch, poison):
    use_winograd(monkeypatch, True)
    window, image, filters = square_window(12), bench.normal(2, 12, 12, 8), bench.normal(3, 3, 8, 8)
    image[1, 5, 6, 3] = poison
    out = bench.blank(2, 12, 12, 8)
    kind = {"depthwise": False, "transposed": False, "steady": False}
    bench.run(bench.kernels.convolve(out, image, filters, window, Epilogue(), **kind))
    bench.check(out, convolved(window, image, filters, depthwise=False))
    assert (~np.isfinite(out)).sum() == 9 * 8


def test_moments_in_an_epilogue_do_not_cancel(bench):
    image = 5000 + bench.normal(8, 20, 20, 7)
    filters = np.eye(7, dtype=bench.dtype)[None, None]
    out, moments = bench.blank(*image.shape), [bench.blank(7), bench.blank(7)]
    kind = {"depthwise": False, "transposed": False, "steady": False}
    epilogue = Epilogue(moments=moments)
    bench.run(bench.kernels.convolve(out, image, filters, square_window(20, 1), epilogue, **kind))
    np.testing.assert_allclose(moments[1], image.var((0, 1, 2), float), rtol=1e-6)


def test_wide_layers_take_winograd_and_a_stem_does_not():
    def label(channels, width):
        image, out = np.empty((16, 16, 16, channels), "f4"), np.empty((16, 16, 16, width), "f4")
        filters = np.empty((3, 3, channels, width), "f4")
        kind = {"depthwise": False, "transposed": False, "steady": False}
        return (
            CpuKernels(1).convolve(out, image, filters, square_window(16), Epilogue(), **kind).label
        )

    assert label(64, 64).startswith("winograd")
    assert label(1, 64).startswith("convolution")


def test_a_deep_product_of_few_rows_is_summed_in_parts(bench):
    for width in WIDTHS:
        n_rows, depth = (int(bench.rng.integers(*bounds)) for bounds in ((1, 90), (192, 700)))
        a, b, out = (
            bench.normal(n_rows, depth),
            bench.normal(depth, width),
            bench.blank(n_rows, width),
        )
        epilogue, check = some_epilogue(bench, out.shape, with_moments=False)
        bench.run(bench.kernels.matmul(out, a, b, epilogue, steady=False))
        check(out, a.astype(float) @ b, 40)


def test_a_sum_down_the_rows_of_both_operands_takes_any_shape(bench):
    for width in WIDTHS:
        n_rows, depth = (int(bench.rng.integers(*bounds)) for bounds in ((2, 70), (200, 900)))
        a, b = bench.normal(depth, n_rows).T, bench.normal(depth, width)
        out = bench.blank(n_rows, width)
        epilogue, check = some_epilogue(bench, out.shape, with_moments=False)
        bench.run(bench.kernels.matmul(out, a, b, epilogue, steady=False))
        check(out, a.astype(float) @ b, 40)


def test_a_single_row_takes_panels_of_any_width(bench):
    for width in range(1, 300, 7):
        a, b, out = bench.normal(1, 19), bench.normal(19, width), bench.blank(1, width)
        epilogue, check = some_epilogue(bench, out.shape, with_moments=False)
        bench.run(bench.kernels.matmul(out, a, b, epilogue, steady=width % 2))
        check(out, a.astype(float) @ b, 10)


def test_matrices_of_any_shape_and_layout_multiply_as_numpy_does(bench):
    for width in WIDTHS:
        n_rows, depth = (int(n) for n in bench.rng.choice([1, 2, 3, 5, 7, 9, 13, 37, 300, 530], 2))
        a, b = (
            bench.normal(*sizes) if bench.rng.random() < 0.5 else bench.normal(*sizes[::-1]).T
            for sizes in ((n_rows, depth), (depth, width))
        )
        out = bench.blank(n_rows, width)
        epilogue, check = some_epilogue(bench, out.shape, with_moments=False)
        bench.run(bench.kernels.matmul(out, a, b, epilogue, steady=bench.rng.random() < 0.5))
        check(out, a.astype(float) @ b, 40)

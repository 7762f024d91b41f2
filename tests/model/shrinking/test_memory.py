"""Budgets of flash and RAM hold for the C file of the result."""

import re

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

(X, Y), _ = sn.datasets.digits()
X, Y = X[:256], Y[:256]


def network(x):
    x = slim.conv2d(x, 32, 3, scope="early")
    x = slim.conv2d(x, 16, 3, stride=2, scope="middle")
    x = x + slim.conv2d(slim.conv2d(x, 12, 1, scope="inner"), 16, 3, scope="outer")
    x = slim.fully_connected(slim.flatten(x), 48, scope="late")
    return slim.linear(x, 10, scope="logits")


@pytest.fixture(scope="module")
def model():
    trained = sn.Model(network, (8, 8, 1), seed=0)
    trained.fit(X, Y, epochs=8)
    return trained


def test_a_cut_for_ram_goes_where_the_peak_is(model):
    small = model.shrink(X, Y, sn.Budget(ram=0.6), epochs=1, round_to=1)
    assert 0.55 < small.memory.ram / model.memory.ram <= 0.6
    assert [name for name, n in small.widths.items() if n < model.widths[name]] == ["early"]


@pytest.mark.parametrize("method", ["taylor", "morphnet"])
@pytest.mark.slow
def test_both_limits_hold_for_the_header_of_the_int8_result(model, method, tmp_path):
    budget = sn.Budget(flash=15_000, ram=1600)
    small = model.shrink(X, Y, budget, epochs=6, quantize=True, method=method)
    assert 14_000 < small.memory.flash <= 15_000
    small.export(tmp_path / "net.c")
    (arena,) = re.findall(r"#define NET_ARENA_BYTES (\d+)", (tmp_path / "net.h").read_text())
    assert 1000 < int(arena) == small.memory.ram <= 1600


@pytest.mark.slow
def test_a_fraction_is_of_a_quantized_models_own_memory(model):
    whole = model.quantize(X)
    small = whole.shrink(X, Y, sn.Budget(flash=0.5), epochs=1)
    assert small.is_quantized and 0.45 < small.memory.flash / whole.memory.flash <= 0.5


def test_too_little_ram_is_refused_with_the_least_and_its_layer(model):
    with pytest.raises(ValueError, match=r"is \d+ bytes of RAM, at early, .*256 of input") as error:
        model.shrink(X, Y, sn.Budget(ram=200), epochs=1, callback=pytest.fail)
    least = int(re.search(r"is (\d+) bytes", str(error.value))[1])
    untrained = sn.Model(network, (8, 8, 1), seed=0)
    assert untrained.shrink(X, Y, sn.Budget(ram=least), epochs=1).memory.ram == least


@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("flash", [1500, 2100])
def test_ends_in_mixed_units_fit_although_they_stay_floats(flash, quantize):
    z = np.random.default_rng(0).normal(size=(512, 24))
    x, y = z * np.logspace(-4, 4, 24), np.c_[1e4 * z[:, 0], np.abs(z[:, -1])]

    def regressor(x):
        return slim.linear(slim.fully_connected(x, 96), 2)

    model = sn.Model(regressor, (24,), loss="mse", standardize=True, seed=0)
    small = model.shrink(x, y, sn.Budget(flash=flash), epochs=20, quantize=quantize)
    assert 0.9 * flash < small.memory.flash <= flash
    assert small.evaluate(x, y, details=True)["r2"] > 0.8


def test_a_cut_for_ram_counts_the_windows_that_an_int8_convolution_copies():
    # No tensor is larger than the input, so only those windows can make the peak.
    def series(x):
        return slim.linear(sn.reduce_mean(slim.conv1d(slim.conv1d(x, 24, 1, 4), 4, 7), 1), 10)

    x = X.reshape(-1, 16, 4).repeat(2, 2)
    small = sn.Model(series, (16, 8), seed=0).shrink(
        x, Y, sn.Budget(ram=400), epochs=1, quantize=True
    )
    assert 250 < small.memory.ram <= 400

"""A traced function follows what it reads from outside."""

import collections
import functools
import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

import slimnet as sn

PENALTY = 1.0
X = np.ones(2)


def penalized(x):
    return PENALTY * np.sum(x**2)


def test_a_new_value_of_a_global_reaches_functions_that_call_its_reader(monkeypatch):
    inner = sn.function(penalized)
    value, both = sn.function(lambda x: inner(x)), sn.value_and_grad(lambda x: penalized(x))
    for penalty in 1.0, 3.0, 1.0:
        monkeypatch.setitem(globals(), "PENALTY", penalty)
        np.testing.assert_equal([value(X), both(X)], [2 * penalty, (2 * penalty, 2 * penalty * X)])


def test_a_closure_may_be_bound_anew():
    shifted = sn.function(lambda x: x + data)
    for data in np.zeros(2), np.arange(2.0), 5:
        np.testing.assert_equal(shifted(X), X + data)


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_element_of_an_array_may_change_in_place(order):
    data = np.zeros((300, 100), order=order)[:, ::2]
    total = sn.function(functools.partial(lambda x, extra: x + np.nansum(2 * extra), extra=data))
    for count, at in enumerate([(0, 0), (299, 49), (150, 1)]):
        assert total(X)[0] == 1 + 2 * count
        data[at] = 1


def test_a_large_array_that_is_hardly_used_is_watched_without_a_copy():
    data = np.zeros(1_000_000)
    first = sn.function(lambda x: x + data[0])
    tracemalloc.start()
    try:
        assert (
            first(0.0) == first(0.0) == 0 and tracemalloc.get_traced_memory()[1] < data.nbytes / 4
        )
    finally:
        tracemalloc.stop()
    data += 1
    assert first(0.0) == 1


def test_items_and_attributes_may_change():
    @dataclass(slots=True)
    class Slotted:
        value: float

    slotted, listed = Slotted(0.0), [0.0]
    settings = {"inner": SimpleNamespace(value=0.0), "plain": 0.0}
    total = sn.function(
        lambda x: x + slotted.value + sum(listed) + settings["inner"].value + settings["plain"]
    )
    changes = [
        lambda: setattr(slotted, "value", 1.0),
        lambda: listed.append(1.0),
        lambda: setattr(settings["inner"], "value", 1.0),
        lambda: settings.update(plain=1.0),
        lambda: None,
    ]
    for count, change in enumerate(changes):
        assert total(0.0) == total(0.0) == count
        change()


def test_a_method_follows_the_attributes_that_it_reads_and_no_others():
    class Scaler:
        factor, n_steps, traces = 2, 0, ()

        @property
        def gain(self):
            return self.factor

        def scaled(self, x):
            return self.gain * x

        @sn.function
        def apply(self, x):
            self.traces += (x,)
            return self.scaled(x)

    scaler, results = Scaler(), []
    for scaler.n_steps in range(4):
        results.append(scaler.apply(1.0))
        scaler.factor = 3000 + 0 * scaler.n_steps
    assert results == [2, 3000, 3000, 3000] and len(scaler.traces) == 2


def test_numpys_generators_draw_anew_on_each_call():
    rng = np.random.default_rng(0)
    for body in lambda x: x + rng.normal(), lambda x: x + np.random.normal():  # noqa: NPY002
        noisy = sn.function(body)
        assert noisy(0.0) != noisy(0.0)


def test_a_data_frame_may_change_in_place():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, np.nan], "b": ["u", "v"]})
    traces = []
    first = sn.function(lambda x: (traces.append(1), x * frame["a"][0])[1])
    assert first(1.0) == first(1.0) == 1
    frame.loc[0, "a"] = 4
    assert first(1.0) == 4 and len(traces) == 2


def test_a_set_and_a_deque_may_change_in_place():
    powers, window = {1}, collections.deque([1.0], maxlen=1)
    total = sn.function(lambda x: window[0] * sum(x**power for power in powers))
    assert total(2.0) == 2
    powers.add(2)
    assert total(2.0) == 6
    window.append(10.0)
    assert total(2.0) == 60


def test_the_arrays_of_a_library_object_are_watched():
    matrix = csr_array(np.eye(2))
    scaled = sn.function(lambda x: x * matrix.diagonal())
    assert scaled(np.ones(2)).tolist() == [1, 1]
    matrix.data[0] = 5
    assert scaled(np.ones(2)).tolist() == [5, 1]
    matrix.data = matrix.data + 1
    assert scaled(np.ones(2)).tolist() == [6, 2]

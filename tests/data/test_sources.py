"""Data sets, loaders, lazy arrays and sparse matrices give what their arrays give."""

import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import slimnet as sn
from slimnet._data import sources
from tests.model.networks import assert_same_weights, blobs, mlp, normed_mlp

X, Y = blobs(200)


class DataSet:
    def __init__(self, *arrays):
        self.arrays, self.threads = arrays, set()

    def __len__(self):
        return len(self.arrays[0])

    def __getitem__(self, index):
        self.threads.add(threading.current_thread())
        item = tuple(array[index] for array in self.arrays)
        return item if len(item) > 1 else item[0]


class Loader:
    """Shuffles anew in each epoch, and gives lists as PyTorch's does."""

    def __init__(self, *arrays):
        self._arrays, self._rng = arrays, np.random.default_rng(0)

    def __len__(self):
        return -(-len(self._arrays[0]) // 32)

    def __iter__(self):
        order = self._rng.permutation(len(self._arrays[0]))
        for start in range(0, len(order), 32):
            yield [array[order[start : start + 32]] for array in self._arrays]


class Lazy:
    """Like an array of h5py, it takes only rising indices, and must not be read whole."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows):
        assert np.all(np.diff(rows) > 0)
        return self._array[rows]


FORMS = {
    "data set": lambda: (DataSet(X, Y), None),
    "data set of inputs": lambda: (DataSet(X), Y),
    "list of pairs": lambda: (list(zip(X, Y, strict=True)), None),
    "dicts": lambda: ([({"input": x}, {"output": y}) for x, y in zip(X, Y, strict=True)], None),
    "lazy": lambda: (Lazy(X), Lazy(Y)),
    "sparse": lambda: (scipy.sparse.coo_matrix(X), Y),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_an_indexed_source_gives_the_bits_of_its_arrays(form, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_ELEMENTS_TO_LOAD", 0)

    def shrunk(x, y):
        model = sn.Model(normed_mlp, (4,), seed=0, standardize=True)
        model.fit(x, y, epochs=3, sample_weight=np.linspace(1, 2, 200), validation_split=0.1)
        return model, model.shrink(x, y, sn.Budget(flops=0.5), epochs=2)

    (x, y), (plain, small) = FORMS[form](), shrunk(X, Y)
    ours, our_small = shrunk(x, y)
    assert_same_weights(ours, plain)
    np.testing.assert_allclose(our_small.predict(x), small.predict(X), atol=1e-3)
    assert ours.evaluate(x, y) == pytest.approx(plain.evaluate(X, Y))


def test_a_loader_trains_validates_and_shrinks_with_or_without_labels():
    model = sn.Model(mlp((32,)), (4,), seed=0)
    history = model.fit(Loader(X, Y), epochs=10, validation_data=Loader(X[:50], Y[:50]))
    assert history["val_accuracy"][-1] == model.evaluate(X[:50], Y[:50])["accuracy"] > 0.9
    assert model.evaluate(Loader(X, Y)) == pytest.approx(model.evaluate(X, Y))
    for data in (Loader(X, Y), Loader(X)):
        assert model.shrink(data, None, sn.Budget(flops=0.3), epochs=3).report.agreement > 0.9
    np.testing.assert_allclose(model.predict([X[:7], X[7:]]), model.predict(X), atol=1e-5)


def test_what_is_held_out_of_a_loader_is_never_trained_on():
    seen, model = set(), sn.Model(mlp(), (4,), seed=0)

    def note(x, y, rng):
        seen.update(x[:, 0].tolist())
        return x, y

    model.fit(Loader(X, Y), epochs=3, validation_split=0.25, augment=note)
    assert len(seen) == 150


def test_a_data_set_is_read_a_batch_ahead_in_another_thread():
    sn.Model(mlp(), (4,)).fit(data := DataSet(X, Y), epochs=1)
    assert data.threads - {threading.current_thread()}


def test_ten_times_the_data_takes_the_same_memory():
    def peak(n_examples):
        x = np.broadcast_to(np.linspace(-1, 1, 4096, dtype=np.float32), (n_examples, 4096))
        model, data = sn.Model(mlp((2,)), (4096,), seed=0), DataSet(x, np.zeros(n_examples, int))
        tracemalloc.start()
        model.fit(data, epochs=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4000) < 1.2 * peak(400)


def test_a_resumed_run_knows_its_loader_and_refuses_another(tmp_path):
    options = {"logdir": tmp_path, "resume": True}
    sn.Model(mlp(), (4,)).fit(Loader(X, Y), epochs=1, **options)
    assert (
        len(sn.Model(mlp(), (4,)).fit(Loader(X[::-1], Y[::-1]), epochs=2, **options)["loss"]) == 2
    )
    with pytest.raises(ValueError, match="the data differs"):
        sn.Model(mlp(), (4,)).fit(Loader(X, Y % 2), epochs=3, **options)


SPOILED = np.where(np.arange(200)[:, None] == 137, np.nan, X)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DataSet(SPOILED, Y), {}, "example 137: x must be finite"),
        ([(X[:9], Y[:9]), (X[9:], Y[9:] + 5)], {}, "batch 1: y has the label 5"),
        (DataSet([*X[:9], X[9, :3]], Y[:10]), {}, r"example 9: x has shape \(1, 3\)"),
        (iter(Loader(X, Y)), {}, "must have a `len`"),
        (Loader(X, Y), {"batch_size": 8}, "leave `batch_size` out"),
        (Loader(X, Y), {"sample_weight": np.ones(200)}, "cannot be matched"),
        (DataSet(X, Y), {"y": Y}, "leave `y` out"),
        (DataSet(X[:0], Y[:0]), {}, "no examples"),
    ],
)
def test_a_bad_source_is_named_and_leaves_the_model_as_it_was(data, options, message):
    model = sn.Model(mlp(), (4,), seed=0)
    with pytest.raises(ValueError, match=message):
        model.fit(data, epochs=1, **options)
    assert_same_weights(model, sn.Model(mlp(), (4,), seed=0))

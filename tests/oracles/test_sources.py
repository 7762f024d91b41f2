"""PyTorch's data sets and loaders, and the arrays of h5py and zarr, as a model's examples."""

import h5py
import numpy as np
import pytest
import torch
import zarr
from torch.utils import data as torch_data

import slimnet as sn
from slimnet._data import sources
from tests.data.test_images import GREY, saved
from tests.model.networks import assert_same_weights, blobs, linear, mlp

X, Y = blobs(200)
PAIRS = torch_data.TensorDataset(torch.tensor(X), torch.tensor(Y))


class Named(torch_data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return {"input": torch.tensor(X[index])}, int(Y[index])


class Flowing(torch_data.IterableDataset):
    """Yields single examples, or batches."""

    def __init__(self, step=None):
        self.step = step

    def __len__(self):
        return len(X) // (self.step or 1)

    def __iter__(self):
        for at in range(0, len(X), self.step or 1):
            yield PAIRS[at : at + self.step] if self.step else PAIRS[at]


class Endless(torch_data.IterableDataset):
    def __iter__(self):
        while True:
            yield PAIRS[0]


def in_hdf5(folder, dtype="f4", **options):
    file = h5py.File(folder / "data.h5", "w")
    file["y"] = Y
    return file.create_dataset("x", data=X.astype(dtype), **options), file["y"]


def in_zarr(folder):
    x = zarr.create_array(folder / "x", data=X, chunks=(50, 2))
    return x, zarr.create_array(folder / "y", data=Y)


INDEXED = {
    "tensors": lambda folder: PAIRS.tensors,
    "data set": lambda folder: (PAIRS, None),
    "dicts": lambda folder: (Named(), None),
    "subset": lambda folder: (torch_data.Subset(PAIRS + PAIRS, range(200, 400)), None),
    "inputs alone": lambda folder: (torch_data.TensorDataset(PAIRS.tensors[0]), PAIRS.tensors[1]),
    "h5py": in_hdf5,
    "h5py, compressed and big-endian": lambda folder: in_hdf5(folder, ">f8", compression="gzip"),
    "zarr": in_zarr,
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("form", INDEXED)
def test_an_indexed_source_gives_what_its_arrays_do(form, is_large, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr(sources, "_MOST_ELEMENTS_TO_LOAD", 0)
    x, y = INDEXED[form](tmp_path)
    ours, plain = (sn.Model(mlp(), (4,), seed=0) for _ in range(2))
    options = {"epochs": 3, "class_weight": "balanced"}
    history = ours.fit(x, y, validation_data=x if y is None else (x, y), **options)
    wanted = plain.fit(X, Y, validation_data=(X, Y), **options)
    assert_same_weights(ours, plain)
    assert history["val_loss"] == pytest.approx(wanted["val_loss"])
    np.testing.assert_allclose(ours.predict(x), plain.predict(X), atol=1e-5)
    assert ours.shrink(x, y, sn.Budget(flops=0.5), epochs=2).report.agreement > 0.8


def test_a_group_of_hdf5_is_a_dict_of_inputs_and_may_hold_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_ELEMENTS_TO_LOAD", 0)
    arrays, weights = {"a": X[:, :1], "b": X[:, 1:]}, np.linspace(0, 2, len(X))
    ours, plain = (
        sn.Model(lambda a, b: a * linear(3)(b), {"a": (1,), "b": (3,)}, seed=0) for _ in range(2)
    )
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_group("x").update(arrays)
        file.update({"y": Y, "weights": weights})
        ours.fit(file["x"], file["y"], epochs=2, sample_weight=file["weights"])
    plain.fit(arrays, Y, epochs=2, sample_weight=weights)
    assert_same_weights(ours, plain)


LOADERS = {
    "shuffled": lambda: torch_data.DataLoader(PAIRS, 32, shuffle=True),
    "one by one": lambda: torch_data.DataLoader(Named()),
    "two workers": lambda: torch_data.DataLoader(PAIRS, 48, True, num_workers=2),
    "lasting workers": lambda: torch_data.DataLoader(
        PAIRS, 48, True, num_workers=1, persistent_workers=True
    ),
    "of an iterable": lambda: torch_data.DataLoader(Flowing(), 32),
    "iterable batches": lambda: Flowing(25),
}


@pytest.mark.parametrize("form", LOADERS)
def test_a_loader_trains_validates_and_shrinks(form):
    torch.manual_seed(0)
    loader, model = LOADERS[form](), sn.Model(mlp(), (4,), seed=0)
    history = model.fit(loader, epochs=8, validation_data=loader)
    assert history["val_accuracy"][-1] == model.evaluate(X, Y)["accuracy"] > 0.9
    assert model.evaluate(loader) == pytest.approx(model.evaluate(X, Y))
    small = model.shrink(loader, None, sn.Budget(flops=0.5), epochs=2, validation_split=0.2)
    assert small.report.agreement > 0.85


def test_a_loader_of_an_image_folder_gives_its_images(tmp_path):
    for name, image in (("a/1.png", GREY), ("b/1.jpg", GREY.T)):
        saved(image, tmp_path / name)
    folder, model = sn.datasets.image_folder(tmp_path, 8), sn.Model(mlp(), (8, 8, 3), seed=0)
    loader = torch_data.DataLoader(folder, 2, num_workers=1)
    np.testing.assert_array_equal(model.predict(loader), model.predict(folder))


def test_tensors_that_record_gradients_or_have_sixteen_bits_are_read():
    model, x = sn.Model(mlp(), (4,), seed=0), torch.tensor(X).bfloat16()
    wanted = model.predict(x.float().numpy())
    for given in (x, x.float().requires_grad_(), torch_data.TensorDataset(x)):
        np.testing.assert_array_equal(model.predict(given), wanted)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Flowing(), "yields single examples"),
        (torch_data.DataLoader(Endless(), 4), "must have a `len`"),
        (torch_data.TensorDataset(*PAIRS.tensors, PAIRS.tensors[1]), "yields 3 parts"),
        (torch_data.DataLoader(torch_data.TensorDataset(*PAIRS.tensors * 2), 8), "yields 4 parts"),
    ],
)
def test_a_source_that_cannot_serve_says_why(data, message):
    with pytest.raises(ValueError, match=message):
        sn.Model(mlp(), (4,)).fit(data, epochs=1)


def test_images_with_their_channels_first_are_named_as_such():
    images = torch_data.TensorDataset(torch.zeros(4, 3, 8, 8), torch.zeros(4))
    with pytest.raises(ValueError, match="put the channels last"):
        sn.Model(mlp(), (8, 8, 3)).fit(images, epochs=1)

"""`read_data_sets` and its batches."""

import numpy as np
import pytest

import slimnet as sn
from tests.data.test_datasets import idx

IMAGES = np.arange(256, dtype=np.uint8).reshape(8, 4, 8)


@pytest.fixture
def folder(tmp_path):
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(IMAGES))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(np.arange(8, dtype=np.uint8)))
    return tmp_path


def test_the_first_examples_are_set_aside_and_labels_can_be_one_hot(folder):
    train, validation, test = sn.datasets.read_data_sets(folder, one_hot=True, validation_size=3)
    assert [part.num_examples for part in (train, validation, test)] == [5, 3, 8]
    np.testing.assert_array_equal(train.labels, np.eye(10, dtype=np.float32)[3:8], strict=True)
    np.testing.assert_allclose(validation.images, IMAGES[:3].reshape(3, 32) / 255, rtol=1e-6)


def test_bytes_come_back_as_they_were_stored(folder):
    data = sn.datasets.read_data_sets(folder, dtype=sn.uint8, reshape=False, validation_size=0)
    np.testing.assert_array_equal(data.train.images, IMAGES[..., None], strict=True)


def test_batches_run_on_from_one_epoch_into_the_next(folder):
    train = sn.datasets.read_data_sets(folder, validation_size=3).train
    assert train.next_batch(4, shuffle=False)[1].tolist() == [3, 4, 5, 6]
    assert train.next_batch(7, shuffle=False)[1].tolist() == [7, 3, 4, 5, 6, 7, 3]
    assert train.epochs_completed == 2


def test_each_shuffled_epoch_has_every_example_once_beside_its_label(folder):
    test = sn.datasets.read_data_sets(folder, validation_size=0, seed=0).test
    images, labels = map(np.concatenate, zip(*(test.next_batch(n) for n in (3, 9, 4)), strict=True))
    np.testing.assert_array_equal(images, test.images[labels])
    assert sorted(labels[:8]) == sorted(labels[8:]) == list(range(8))
    assert labels[:8].tolist() != labels[8:].tolist()


def test_a_missing_file_is_named_with_what_to_put_where(folder):
    (folder / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no file t10k-labels.*put train-images"):
        sn.datasets.read_data_sets(folder)


def test_impossible_sizes_are_refused(folder):
    with pytest.raises(ValueError, match="from 0 to 8, not 5000"):
        sn.datasets.read_data_sets(folder)
    with pytest.raises(ValueError, match="from 0 examples"):
        sn.datasets.read_data_sets(folder, validation_size=0).validation.next_batch(1)

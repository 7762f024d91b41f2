import gzip
import struct

import numpy as np
import pytest

import slimnet as sn

IMAGES = np.arange(0, 252, 7, dtype=np.uint8).reshape(3, 3, 4)


def idx(array):
    return struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def write_folder(folder, name="{}-{}-idx{}-ubyte", pack=bytes):
    for split in ("train", "t10k"):
        for kind, array in (("images", IMAGES), ("labels", np.uint8([7, 0, 200]))):
            (folder / name.format(split, kind, array.ndim)).write_bytes(pack(idx(array)))


def test_digits_are_images_in_range_with_every_class_in_both_parts():
    for x, y in sn.datasets.digits():
        assert (x.dtype, y.dtype, x.min(), x.max()) == (np.float32, np.int64, 0, 1)
        assert np.bincount(y).min() > 20 and y.max() == 9


@pytest.mark.parametrize("name", ["{}-{}-idx{}-ubyte", "{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_are_read_however_they_were_unpacked(tmp_path, name, pack):
    write_folder(tmp_path, name, pack)
    for x, y in sn.datasets.read_idx(tmp_path):
        np.testing.assert_array_equal(x, IMAGES[..., None] / np.float32(255), strict=True)
        np.testing.assert_array_equal(y, np.int64([7, 0, 200]), strict=True)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        idx(IMAGES)[:-1],
        idx(IMAGES) + b"\0",
        idx(IMAGES[0]),
        gzip.compress(idx(IMAGES), mtime=0)[:-9],
        b"\0\0\x08\3" + b"\xff" * 12,
    ],
)
def test_a_bad_idx_file_is_named(tmp_path, content):
    write_folder(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte"):
        sn.datasets.read_idx(tmp_path)


def test_a_missing_idx_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte"):
        sn.datasets.read_idx(tmp_path)

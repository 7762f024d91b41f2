"""The digits that ship in the package, and a reader for folders in MNIST's format."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike
from slimnet._formats.idx import read_idx_file

Split = tuple[Array, Array]


def digits() -> tuple[Split, Split]:
    """Return 1,797 handwritten digits of 8×8 pixels, every fifth of them set aside for testing.

    They are the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
    C. Kaynak (1998), from the UCI Machine Learning Repository, as scikit-learn distributes it.

    Returns
    -------
    (x, y), (x_test, y_test) : arrays
        Images are float32 ``[n, 8, 8, 1]`` in [0, 1], and labels are int64.

    Examples
    --------
    >>> (x, y), (x_test, y_test) = sn.datasets.digits()
    >>> x.shape, x_test.shape, y[:4]
    ((1438, 8, 8, 1), (359, 8, 8, 1), array([0, 1, 2, 3]))
    """
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.int64, delimiter=",")
    x, y = table[:, :-1].reshape(-1, 8, 8, 1).astype(np.float32) / 16, table[:, -1]
    is_test = np.arange(len(y)) % 5 == 4
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])


def read_idx(folder: PathLike) -> tuple[Split, Split]:
    """Read the four files of MNIST, or of a data set in its format such as Fashion-MNIST.

    Parameters
    ----------
    folder : str or Path
        Holds ``train-images-idx3-ubyte``, ``train-labels-idx1-ubyte`` and the same pair for
        ``t10k``, each gzipped or not.

    Returns
    -------
    (x, y), (x_test, y_test) : arrays
        Images are float32 ``[n, height, width, 1]`` in [0, 1], and labels are int64.

    Raises
    ------
    FileNotFoundError, ValueError
        If a file is missing, or is damaged. The message names it.

    Examples
    --------
    >>> (x, y), (x_test, y_test) = sn.datasets.read_idx("fashion-mnist")  # doctest: +SKIP
    """
    return _read_split(Path(folder), "train"), _read_split(Path(folder), "t10k")


def _find(folder: Path, stem: str, rank: int) -> Path:
    # Some unpacking tools turn the dash before "idx" into a dot.
    for name in (f"{stem}{mark}idx{rank}-ubyte{end}" for mark in "-." for end in ("", ".gz")):
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"{folder} has no file {stem}-idx{rank}-ubyte, gzipped or not")


def _read_split(folder: Path, prefix: str) -> Split:
    paths = _find(folder, f"{prefix}-images", 3), _find(folder, f"{prefix}-labels", 1)
    images, labels = map(read_idx_file, paths)
    if images.ndim != 3 or images.dtype != np.uint8:
        raise ValueError(
            f"{paths[0]} holds {images.dtype.name} {images.shape}, not images of bytes"
        )
    if labels.shape != images.shape[:1] or labels.dtype.kind == "f":
        raise ValueError(f"{paths[1]} does not hold one label for each of {len(images)} images")
    return np.divide(images[..., None], 255, dtype=np.float32), labels.astype(np.int64)

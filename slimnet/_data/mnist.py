"""A folder in MNIST's format, served in batches as TensorFlow's tutorials had it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.datasets import read_idx
from slimnet._formats.atomic import PathLike

_LEAST_CLASSES = 10
_FILES = (
    "train-images-idx3-ubyte.gz, train-labels-idx1-ubyte.gz, t10k-images-idx3-ubyte.gz and "
    "t10k-labels-idx1-ubyte.gz"
)


class DataSet:
    """Examples that are handed out in batches, epoch after epoch.

    Attributes
    ----------
    images, labels : array
        In the order of their files, however the batches are shuffled.
    num_examples, epochs_completed : int
    """

    def __init__(self, images: Array, labels: Array, seed: int | None) -> None:
        self.images, self.labels = images, labels
        self.num_examples, self.epochs_completed = len(images), 0
        self._rng = np.random.default_rng(seed)
        self._unserved: Array | None = None

    def next_batch(self, batch_size: int, *, shuffle: bool = True) -> tuple[Array, Array]:
        """Return the next images and labels. A batch runs on from one epoch into the next."""
        wanted = operator.index(batch_size)
        if wanted < 0 or (wanted and not self.num_examples):
            raise ValueError(f"cannot take a batch of {wanted} from {self.num_examples} examples")
        chosen = np.empty(wanted, np.intp)
        while wanted:
            if self._unserved is None or not len(self._unserved):
                self.epochs_completed += self._unserved is not None
                self._unserved = (self._rng.permutation if shuffle else np.arange)(
                    self.num_examples
                )
            taken, self._unserved = self._unserved[:wanted], self._unserved[wanted:]
            chosen[-wanted:][: len(taken)] = taken
            wanted -= len(taken)
        return self.images[chosen], self.labels[chosen]


class DataSets(NamedTuple):
    """The three parts of a data set."""

    train: DataSet
    validation: DataSet
    test: DataSet


def read_data_sets(
    train_dir: PathLike,
    *,
    one_hot: bool = False,
    dtype: Any = dtypes.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
) -> DataSets:
    """Read MNIST, or a data set in its format, from a folder. Nothing is downloaded.

    Parameters
    ----------
    train_dir : str or Path
        Holds the four files that `read_idx` reads.
    one_hot : bool
        Whether a label is a float32 row of ten classes or more, or else an int64.
    dtype : {float32, uint8}
        Whether pixels run from 0 to 1, or to 255.
    reshape : bool
        Whether an image is one row, or else ``[height, width, 1]``.
    validation_size : int
        The first so many training examples are set aside.
    seed : int, optional
        Makes the shuffling repeat.

    Returns
    -------
    train, validation, test
        A named tuple. Each part has ``images``, ``labels``, ``num_examples``,
        ``epochs_completed`` and ``next_batch(batch_size, shuffle=True)``.

    Raises
    ------
    FileNotFoundError, ValueError
        If a file is missing, or is damaged. The message names it.

    Examples
    --------
    >>> mnist = sn.datasets.read_data_sets("mnist", one_hot=True)  # doctest: +SKIP
    >>> images, labels = mnist.train.next_batch(16)  # doctest: +SKIP
    """
    dtype = dtypes.as_dtype(dtype)
    if dtype.name not in ("float32", "uint8"):
        raise TypeError(f"images are float32 or uint8, not {dtype.name}")
    try:
        (x, y), (x_test, y_test) = read_idx(train_dir)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{error}. Nothing is downloaded: put {_FILES} into that folder"
        ) from None
    if not 0 <= validation_size <= len(x):
        raise ValueError(f"validation_size must be from 0 to {len(x)}, not {validation_size}")
    every_label = np.concatenate([y, y_test])
    n_classes = max(every_label.max(initial=0) + 1, _LEAST_CLASSES)
    if one_hot and (every_label.min(initial=0) < 0 or n_classes > 256):
        raise ValueError(f"one_hot needs labels from 0 to 255, but {train_dir} has others")

    def part(images: Array, labels: Array) -> DataSet:
        if reshape:
            images = images.reshape(len(images), images.shape[1] * images.shape[2])
        if dtype.name == "uint8":
            images = np.rint(images * 255).astype(np.uint8)
        rows = np.eye(n_classes, dtype=np.float32)[labels] if one_hot else labels
        return DataSet(images, rows, seed)

    n = validation_size
    return DataSets(part(x[n:], y[n:]), part(x[:n], y[:n]), part(x_test, y_test))

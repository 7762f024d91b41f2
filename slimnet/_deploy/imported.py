"""What an importer is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from slimnet._base.dtypes import Array
from slimnet._rewrites.network import Network


class Selection(NamedTuple):
    """The part of a file to load. What is None is as the file has it.

    Attributes
    ----------
    input, output : str or None
        The file's names for the tensors at which the model begins and ends.
    input_shape : tuple of int or None
        The shape of one example, in the file's layout.
    """

    input: str | None = None
    output: str | None = None
    input_shape: tuple[int, ...] | None = None


class Imported(NamedTuple):
    """A network for any batch size, its variables' values, and the file's names for its ends."""

    network: Network
    values: Mapping[str, Array]
    names: tuple[str, str]

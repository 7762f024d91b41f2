"""What an importer is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._network.network import Network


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

    def input_sizes(self, name: str, declared: Sizes | None) -> Sizes:
        """Return the input's shape, in which only the batch size may be open."""
        sizes = declared
        if self.input_shape is not None:
            if not shapes.compatible(declared, (None, *self.input_shape)):
                raise ValueError(
                    f"`input_shape` {self.input_shape} does not fit one example of "
                    f"{shapes.describe(declared)}"
                )
            sizes = (declared[0] if declared else None, *self.input_shape)
        if not sizes or None in sizes[1:]:
            raise ValueError(
                f"its input {name!r:.200} has the shape {shapes.describe(sizes)}; give "
                "`input_shape`, the shape of one example"
            )
        return sizes


def only(names: Sequence[str], argument: str) -> str:
    """Return a file's one input or output, or say that this argument of `load` must choose."""
    if len(names) != 1:
        raise ValueError(
            f"it has the {argument} {list(names)!s:.400}, but a model has one; give `{argument}=`"
        )
    return names[0]


class Imported(NamedTuple):
    """A network for any batch size, with the file's names for its ends, and its values."""

    network: Network
    values: Mapping[str, Array]

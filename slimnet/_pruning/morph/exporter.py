"""Writes down the widths that a regularizer has learned."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import numpy as np

from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._graph.operation import Tensor
from slimnet._pruning.morph.manager import OpRegularizerManager

_EXPORTED = ("Conv2D", "Conv2DBackpropInput")


def get_remove_common_prefix_fn(iterable: Iterable[str]) -> Callable[[str], str]:
    """Return a function that drops the outermost scope, if all of these names are in the same one.

    Examples
    --------
    >>> sn.morph.get_remove_common_prefix_fn(["net/a/x", "net/a/y"])("net/a/x")
    'a/x'
    >>> sn.morph.get_remove_common_prefix_fn(["a/x", "b/y"])("a/x")
    'a/x'
    """
    prefixes = {name[: name.find("/") + 1] for name in iterable}
    length = len(prefixes.pop()) if len(prefixes) == 1 else 0
    return lambda name: name[length:]


class StructureExporter:
    """Counts the channels that are alive in each regularized convolution, and saves them as JSON.

    Parameters
    ----------
    op_regularizer_manager : OpRegularizerManager
    remove_common_prefix : bool
        Leave out the outermost scope if all the names share it.

    Attributes
    ----------
    tensors : dict
        The alive vector of each convolution, by its op's name. Run them, and give the results to
        `populate_tensor_values`.

    Examples
    --------
    >>> y = sn.nn.conv2d(sn.ones([1, 4, 4, 1]), [[[[1.0, 0.0, 2.0]]]], 1, "SAME", name="conv")
    >>> flops = sn.morph.GroupLassoFlopsRegularizer([y.op], threshold=0.01)
    >>> exporter = sn.morph.StructureExporter(flops.op_regularizer_manager)
    >>> exporter.populate_tensor_values(sn.Session().run(exporter.tensors))
    >>> exporter.get_alive_counts()
    {'conv': 2}
    """

    def __init__(
        self, op_regularizer_manager: OpRegularizerManager, remove_common_prefix: bool = False
    ) -> None:
        manager = op_regularizer_manager
        found = {op.name: manager.get_regularizer(op) for op in manager.ops if op.type in _EXPORTED}
        vectors = {name: each.alive_vector for name, each in found.items() if each is not None}
        rename = get_remove_common_prefix_fn(vectors if remove_common_prefix else ())
        self.tensors: dict[str, Tensor] = {rename(name): vectors[name] for name in sorted(vectors)}
        self._counts: dict[str, int] | None = None

    def populate_tensor_values(self, values: Mapping[str, Any]) -> None:
        """Take the values of `tensors`, under the same keys."""
        if values.keys() != self.tensors.keys():
            raise ValueError(
                "`values` and `self.tensors` must have the same keys but are "
                f"{sorted(values)} and {sorted(self.tensors)}"
            )
        self._counts = {name: int(np.count_nonzero(values[name])) for name in self.tensors}

    def get_alive_counts(self) -> dict[str, int]:
        """Return the count of each op, from the values that were given last."""
        if self._counts is None:
            raise RuntimeError("Tensor values not populated. Call populate_tensor_values first")
        return dict(self._counts)

    def _json(self) -> str:
        return json.dumps(self.get_alive_counts(), indent=2, sort_keys=True)

    def save_alive_counts(self, f: IO[Any]) -> None:
        """Write the counts as JSON to an open file, text or binary."""
        is_binary = isinstance(f, io.RawIOBase | io.BufferedIOBase) or "b" in getattr(f, "mode", "")
        f.write(self._json().encode() if is_binary else self._json())

    def create_file_and_save_alive_counts(self, base_dir: PathLike, global_step: int) -> None:
        """Write ``learned_structure/alive_<global_step>`` in a folder, and ``alive`` beside it."""
        data, folder = self._json().encode(), os.path.join(base_dir, "learned_structure")
        names = f"alive_{int(global_step)}", "alive"
        os.makedirs(folder, exist_ok=True)
        for name in names:
            with atomic_write(os.path.join(folder, name)) as file:
                file.write(data)

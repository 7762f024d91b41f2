"""The folder that holds every tensor of one run: their values as a checkpoint, and the ops."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._formats.checkpoint import CheckpointReader, write_checkpoint
from slimnet._graph.operation import Operation, Tensor

DEBUG_OP = "DebugIdentity"


def write_dump(folder: str, ops: list[Operation], values: Mapping[Tensor, Any]) -> None:
    """Write the ops of a run, in their order, and the values of their outputs."""
    os.makedirs(folder)
    named = {x.name: y for x, y in values.items()}
    write_checkpoint(os.path.join(folder, "tensors"), named, sync=False)
    nodes = {
        op.name: {
            "type": op.type,
            "inputs": [x.name.removesuffix(":0") for x in op.inputs],
            "dumped": [y.value_index for y in op.outputs if y in values],
        }
        for op in ops
    }
    with atomic_write(os.path.join(folder, "nodes.json"), sync=False) as file:
        file.write(json.dumps(nodes).encode())


@dataclass(frozen=True)
class DebugTensorDatum:
    """One dumped tensor."""

    node_name: str
    output_slot: int
    _reader: CheckpointReader = field(repr=False)
    debug_op: str = DEBUG_OP

    @property
    def tensor_name(self) -> str:
        """The name, as in ``"conv1/Relu:0"``."""
        return f"{self.node_name}:{self.output_slot}"

    @property
    def watch_key(self) -> str:
        """The tensor's name and the debug op's."""
        return f"{self.tensor_name}:{self.debug_op}"

    def get_tensor(self) -> Any:
        """Read the value."""
        return self._reader.get_tensor(self.tensor_name)


class DebugDumpDir:
    """Reads one ``run_*`` folder of a `DumpingDebugWrapperSession`.

    Parameters
    ----------
    dump_root : str or Path

    Attributes
    ----------
    dumped_tensor_data : list
        An item for each tensor, after those that it was computed from. Each has ``node_name``,
        ``output_slot``, ``tensor_name`` and ``get_tensor()``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> total = sn.reduce_sum(sn.square([1.0, 2.0], name="squares"))
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = sn.debug.DumpingDebugWrapperSession(sn.Session(), root).run(total)
    ...     (run,) = pathlib.Path(root).iterdir()
    ...     sn.debug.DebugDumpDir(run).get_tensors("squares", 0, "DebugIdentity")
    [array([1., 4.], dtype=float32)]
    """

    def __init__(self, dump_root: PathLike) -> None:
        path = os.path.join(dump_root, "nodes.json")
        with open(path, "rb") as file:
            content = file.read()
        reader = CheckpointReader(os.path.join(dump_root, "tensors"))
        try:
            nodes = json.loads(content).items()
            self._types: dict[str, str] = {name: node["type"] for name, node in nodes}
            self._inputs = {name: list(map(str, node["inputs"])) for name, node in nodes}
            self._data = {
                (name, slot): DebugTensorDatum(name, slot, reader)
                for name, node in nodes
                for slot in node["dumped"]
            }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from None
        self.dumped_tensor_data = list(self._data.values())

    @property
    def size(self) -> int:
        """The number of dumped tensors."""
        return len(self._data)

    def nodes(self) -> list[str]:
        """Return the names of the run's ops."""
        return list(self._types)

    def node_exists(self, node_name: str) -> bool:
        """Tell whether an op was part of the run."""
        return node_name in self._types

    def node_op_type(self, node_name: str) -> str:
        """Return an op's type."""
        return self._types[self._known(node_name)]

    def node_inputs(self, node_name: str) -> list[str]:
        """Return the names of an op's inputs."""
        return list(self._inputs[self._known(node_name)])

    def _known(self, node_name: str) -> str:
        if node_name not in self._types:
            raise ValueError(f"the dumped run has no op named {node_name!r}")
        return node_name

    def get_tensors(self, node_name: str, output_slot: int, debug_op: str) -> list[Any]:
        """Return a list with the value of one output. `debug_op` is ``"DebugIdentity"``."""
        if debug_op != DEBUG_OP or (node_name, output_slot) not in self._data:
            raise ValueError(f"the dump has no {node_name}:{output_slot}:{debug_op}")
        return [self._data[node_name, output_slot].get_tensor()]

    def find(
        self, predicate: Callable[[DebugTensorDatum, Any], bool], first_n: int = 0
    ) -> list[DebugTensorDatum]:
        """Return the items for which ``predicate(item, value)`` holds, or the `first_n`."""
        found = []
        for datum in self.dumped_tensor_data:
            if predicate(datum, datum.get_tensor()):
                found.append(datum)
                if len(found) == first_n:
                    break
        return found


def has_inf_or_nan(datum: Any, tensor: Any) -> bool:
    """Tell whether a value holds a NaN or an infinity: a predicate for `DebugDumpDir.find`.

    Examples
    --------
    >>> sn.debug.has_inf_or_nan(None, np.array([1.0, np.inf]))
    True
    """
    array = np.asarray(tensor)
    return array.dtype.kind == "f" and not np.isfinite(array).all()

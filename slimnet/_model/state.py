"""All that a model is, as one value that is replaced and never changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.arrays import as_numbers, check_finite
from slimnet._data.schema import Schema, schema_from_json
from slimnet._deploy.interface import Interface
from slimnet._graph.operation import Tensor
from slimnet._model.signature import Input, Output
from slimnet._network.layers import moved_from
from slimnet._network.network import Network
from slimnet._pruning.surgery import Surgery
from slimnet._quantization.integer import is_quantized


@dataclass(frozen=True, eq=False)
class State:
    """A network in training mode, the value of each of its variables, and how it learns.

    Attributes
    ----------
    outputs : dict of Output
        In the order of the network's.
    seed, n_steps : int
        They decide all that the next `fit` draws. `n_steps` counts the steps taken so far.
    is_trained : bool
        False while most of the weights are those of the initializers, and none is a trained
        model's that the network has taken in.
    device : {"cpu", "cuda"}
        Where its sessions run. A file does not record it.
    schema : Schema or None
        The names of the columns and the classes, if the command line trained it.
    columns : dict
        Under ``"input/NAME"`` or ``"target/NAME"``, the columns of the data frame that was fitted.
    interface : Interface
        What its exports keep of the file that it was loaded from.
    fresh : frozenset of str
        Until its first run, the variables that are new beside those of such a trained model.
    """

    network: Network
    values: Mapping[str, Array]
    outputs: Mapping[str, Output]
    seed: int
    n_steps: int = 0
    is_trained: bool = False
    device: str = "cpu"
    schema: Schema | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    interface: Interface = field(default_factory=Interface)
    fresh: frozenset[str] = frozenset()

    @cached_property
    def inputs(self) -> dict[str, Input]:
        tensors = self.network.inputs.items()
        return {name: Input((x.sizes or ())[1:], x.dtype) for name, x in tensors}

    @cached_property
    def index_inputs(self) -> set[str]:
        """The inputs of floats that the network casts, as they are, to integers."""
        network = self.network
        casts = (op for op in network.per_example if op.type == "Cast")
        sources = {moved_from(op.inputs[0]) for op in casts if op.outputs[0].dtype.is_integer}
        return {name for name, x in network.inputs.items() if x in sources and x.dtype.is_floating}

    @cached_property
    def is_quantized(self) -> bool:
        return is_quantized(self.network.operations)

    @property
    def input(self) -> Input:
        """The first input."""
        return next(iter(self.inputs.values()))

    @property
    def output(self) -> Output:
        """The first output."""
        return next(iter(self.outputs.values()))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of float in which it computes."""
        types = [value.dtype for x, value in self.values.items() if x in self.network.trainable]
        types += [output.dtype for output in self.outputs.values()]
        return next((dtype for dtype in types if dtype.kind == "f"), np.dtype(np.float32))

    def scored_in(self, network: Network) -> dict[str, Tensor]:
        """Build, in a copy of its network, what the loss reads for each output of floats."""
        with network.graph.as_default():
            return {
                name: output.scored(network.outputs[name])
                for name, output in self.outputs.items()
                if output.is_float
            }

    def plain(self, by_name: Mapping[str, Any], ends: Literal["inputs", "outputs"]) -> Any:
        """Return what users get for the model's ends: a dict, unless there is only one."""
        return dict(by_name) if len(getattr(self, ends)) > 1 else next(iter(by_name.values()))

    def with_weights(self, weights: Mapping[str, Any]) -> State:
        """Return the state with copies of these values, once all of them are seen to fit."""
        values = dict(self.values)
        for name, given in weights.items():
            if name not in values:
                names = ", ".join(values)
                raise ValueError(f"the model has no variable {name!r}; it has {names:.600}")
            array, old = as_numbers(given, name), values[name]
            if array.shape != old.shape:
                raise ValueError(f"{name} has shape {old.shape}, and cannot take {array.shape}")
            if old.dtype.kind == "f":
                check_finite(np.atleast_1d(array), old.dtype, name)
            values[name] = array.astype(old.dtype, order="C")
        sizes = {name: values[name].size for name in self.network.trainable}
        changed = (x for x in sizes.keys() & weights if np.any(values[x] != self.values[x]))
        is_mostly_new = 2 * sum(sizes[name] for name in changed) > sum(sizes.values())
        return replace(self, values=values, is_trained=self.is_trained or is_mostly_new)

    def with_columns(self, given: Mapping[str, Mapping[str, Any]]) -> State:
        """Return the state with these column names, which are in the form of `Model.columns`."""
        ends, columns = {"inputs": self.inputs, "targets": self.outputs}, {}
        for role, by_end in given.items():
            for end, own in by_end.items():
                names = [] if isinstance(own, str) else list(own)
                is_sound = names and all(isinstance(name, str) for name in names)
                if end not in ends.get(role, ()) or not is_sound or len(set(names)) < len(names):
                    raise ValueError(
                        f"columns[{role!r}][{end!r}] must be a list of different names, for one of "
                        f"the 'inputs' {list(self.inputs)} or the 'targets' {list(self.outputs)}"
                    )
                columns[f"{role.removesuffix('s')}/{end}"] = names
        return replace(self, columns=columns)

    def with_schema(self, fields: Any) -> State:
        """Return the state with these names, or with none, once they are seen to fit."""
        if fields is None:
            return replace(self, schema=None)
        try:
            if len(self.inputs) > 1 or len(self.outputs) > 1:
                raise ValueError("it is for a model of one input and one output")
            schema, shape = schema_from_json(fields, self.input.shape), self.output.shape
            counts = [len(labels) for labels in schema.classes]
            if len(shape) < 2 and None not in shape and max(counts, default=0) > max([*shape, 2]):
                raise ValueError(f"it has more classes than the output, of shape {shape}")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the schema does not fit the model: {error}") from None
        return replace(self, schema=schema)

    def with_values(self, values: Mapping[str, Array]) -> State:
        """Return the state with these values, which are known to fit, in place of its own."""
        return replace(self, values={**self.values, **values})

    def with_cast(self, values: Mapping[str, Array]) -> State:
        """Return `with_values` of arrays that may have other types than its own."""
        return self.with_values({x: np.asarray(values[x], self.values[x].dtype) for x in values})

    def after(self, surgery: Surgery, earlier: Surgery | None = None) -> State:
        """Return the state of the smaller network, from this one that `earlier` has left."""
        network = surgery.network()
        values = {x: surgery.sliced(x, self.values[x], earlier) for x in network.variables}
        return replace(self, network=network, values=values)

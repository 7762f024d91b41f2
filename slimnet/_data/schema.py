"""What a model's numbers stand for: the names of its columns, their categories, its classes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Label = str | int | float | bool
Columns = dict[str, list[Label] | None]

MISSING = ""
"""The category of cells that have no value."""


class Schema(NamedTuple):
    """Each column's name, with its labels, or with None if it holds numbers.

    Attributes
    ----------
    inputs : dict
        In the order of the network's inputs, where a column with labels is one-hot. It is empty
        for a model that was trained on arrays.
    targets : dict
        A classifier has an output for each label. Either all targets have labels, or none has.
    fills : dict
        For each input, the number or the label that stands in for a missing cell. It is empty if
        the model's table had no such cell.
    flagged : list of str
        The columns of numbers that are followed by one more input, which is 1 for a missing cell.
    """

    inputs: Columns
    targets: Columns
    fills: Mapping[str, Label] = {}
    flagged: Sequence[str] = ()

    @property
    def input_names(self) -> list[str]:
        """A name for each input of the network."""
        names, flagged = [], set(self.flagged)
        for name, labels in self.inputs.items():
            if labels is None:
                names.append(name)
            for label in labels or [MISSING] * (name in flagged):
                names.append(f"{name} is missing" if label == MISSING else f"{name}={label}")
        return names

    @property
    def version(self) -> int:
        """The first version of the ``.slimnet`` format that can hold it."""
        return 3 if self.fills else 2

    def as_json(self) -> dict[str, Any]:
        """Return its fields, but for those of missing cells if it fills none."""
        return self._asdict() if self.fills else {"inputs": self.inputs, "targets": self.targets}

    @property
    def classes(self) -> list[list[Label]]:
        """The labels of each target. A regression has none."""
        return [labels for labels in self.targets.values() if labels is not None]


def schema_from_json(fields: Any, input_shape: tuple[Any, ...]) -> Schema:
    """Return the schema that a file holds, or raise ValueError if it is not this network's."""
    schema = Schema(**fields)
    for labels in (*schema.inputs.values(), *schema.targets.values()):
        is_list = isinstance(labels, list) and all(isinstance(each, Label) for each in labels)
        if labels is not None and not (labels and is_list):
            raise ValueError(f"a column's labels are {labels!r:.80}")
    if not schema.targets or len(schema.classes) not in (0, len(schema.targets)):
        raise ValueError("its targets are neither all classes nor all numbers")
    if schema.inputs and len(schema.input_names) != math.prod(input_shape):
        raise ValueError("its columns do not fit its network")
    for name, fill in schema.fills.items():
        labels = schema.inputs[name]
        if not (fill in labels if labels else isinstance(fill, float) and math.isfinite(fill)):
            raise ValueError(f"{fill!r:.80} cannot fill a cell of {name!r:.80}")
    if any(name not in schema.fills or schema.inputs[name] for name in schema.flagged):
        raise ValueError("it flags a column that is not filled with a number")
    return schema

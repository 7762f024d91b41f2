"""What a model's numbers stand for: the names of its columns, their categories, its classes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

Label = str | int | float | bool
Columns = dict[str, list[Label] | None]


class Schema(NamedTuple):
    """Each column's name, with its labels, or with None if it holds numbers.

    Attributes
    ----------
    inputs : dict
        In the order of the network's inputs, where a column with labels is one-hot. It is empty
        for a model that was trained on arrays.
    targets : dict
        A classifier has an output for each label. Either all targets have labels, or none has.
    """

    inputs: Columns
    targets: Columns

    @property
    def input_names(self) -> list[str]:
        """A name for each input of the network."""
        return [
            each
            for name, labels in self.inputs.items()
            for each in ([name] if labels is None else [f"{name}={label}" for label in labels])
        ]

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
    return schema

"""What a file's callers rely on, beyond what a model is: where the examples lie, names, metadata.

A model has the examples on the first axis of every end. A file need not, so a loaded model
remembers its file's interface, and exports put that back.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple


class End(NamedTuple):
    """How a file has one of its inputs or outputs.

    Attributes
    ----------
    batch_axis : int or None
        Where the examples lie. None if the file has one value for all of them, such as a sample
        rate or a table of anchors; the model has one for each.
    is_merged : bool
        Whether each example has several entries along that axis, which are the model's second.
    labels : tuple of str
        ONNX's name for each axis, or an empty one.
    alias : str
        Its name in a TensorFlow Lite signature.
    """

    batch_axis: int | None = 0
    is_merged: bool = False
    labels: tuple[str, ...] = ()
    alias: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether the file and the model give it the same shape."""
        return self.batch_axis == 0 and not self.is_merged


@dataclass(frozen=True)
class Interface:
    """The ends of a file, by name. One that is not listed is plain.

    Attributes
    ----------
    signature : str
        The key of a TensorFlow Lite signature.
    metadata, descriptions : dict
        ONNX's own keys and values; and its fixed fields, such as ``"doc_string"``.
    """

    inputs: Mapping[str, End] = field(default_factory=dict)
    outputs: Mapping[str, End] = field(default_factory=dict)
    signature: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)

    def input(self, name: str) -> End:
        return self.inputs.get(name, End())

    def output(self, name: str) -> End:
        return self.outputs.get(name, End())

    @property
    def is_plain(self) -> bool:
        return all(end.is_plain for end in (*self.inputs.values(), *self.outputs.values()))

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def interface_from_json(fields: Any) -> Interface:
    """Undo `Interface.as_json`. Malformed fields raise ValueError, TypeError or the like."""

    def end(axis: Any, is_merged: Any, labels: Any, alias: Any) -> End:
        axis = None if axis is None else int(axis)
        return End(axis, bool(is_merged), tuple(map(str, labels)), str(alias))

    inputs, outputs = (
        {name: end(*parts) for name, parts in fields[key].items()} for key in ("inputs", "outputs")
    )
    metadata, descriptions = (
        {name: str(text) for name, text in fields[key].items()}
        for key in ("metadata", "descriptions")
    )
    return Interface(inputs, outputs, str(fields["signature"]), metadata, descriptions)
